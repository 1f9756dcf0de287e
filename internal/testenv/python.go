package testenv

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
)

// Python returns the path of conda-forge's interpreter of a version, such as "3.13",
// which has numpy and the given packages. The first call on a machine installs it in the user's cache.
func Python(t testing.TB, version string, packages ...string) string {
	t.Helper()
	tier.Needs(t, "a Python from conda-forge")
	root, err := moduleRoot()
	if err != nil {
		t.Fatal(err)
	}
	var complaints strings.Builder
	script := exec.Command(filepath.Join(root, "scripts", "python.sh"), append([]string{version}, packages...)...)
	script.Stderr = &complaints
	out, err := script.Output()
	if err != nil {
		t.Fatalf("install Python %s: %v\n%s", version, err, &complaints)
	}
	return strings.TrimSpace(string(out))
}
