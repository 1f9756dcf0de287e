package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/internal/must"
	"github.com/mayfly-fleet/mayfly/internal/testenv/tier"
)

// TestTypeScriptClient installs the packed client in a project of its own, and there compiles
// and runs its tests and its documented examples.
func TestTypeScriptClient(t *testing.T) {
	t.Parallel()
	tier.Needs(t, "the TypeScript compiler from npm, and real sandboxes")
	const readme = "clients/typescript/README.md"
	project, env := t.TempDir(), os.Environ()
	run := func(t *testing.T, name string, args ...string) string {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 4*patience)
		defer cancel()
		var stderr strings.Builder
		cmd := exec.CommandContext(ctx, name, args...)
		cmd.Dir, cmd.Env, cmd.Stderr = project, env, &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s %q: %v\n%s%s", name, args, err, out, &stderr)
		}
		return string(out)
	}
	build := strings.TrimSpace(run(t, must.Get(filepath.Abs("../scripts/typescript-client.sh"))))

	files := map[string]string{"package.json": `{"type": "module"}`, "client.test.ts": repositoryFile("clients/typescript/test/client.test.ts")}
	compile := []string{"--strict", "--skipLibCheck", "--target", "es2022", "--lib", "es2022", "--module", "nodenext", "client.test.ts"}
	examples := slices.DeleteFunc(parsePage(readme, repositoryFile(readme)).blocks, func(b block) bool { return b.language != "ts" })
	for _, example := range examples {
		name := fmt.Sprintf("line%d.ts", example.line)
		files[name], compile = example.text, append(compile, name)
	}
	for name, text := range files {
		must.Do(t, os.WriteFile(filepath.Join(project, name), []byte(text), 0o644))
	}
	run(t, "npm", "install", "--offline", "--no-audit", "--no-fund", build+"/mayfly.tgz")
	run(t, build+"/node_modules/.bin/tsc", append(compile, "--typeRoots", build+"/node_modules/@types", "--types", "node")...)

	server := spawn(t, "mayfly", nil, "serve", "--listen=127.0.0.1:0", "--slots=4", "--languages=python,bash",
		"--data="+t.TempDir(), "--config="+write(t, "mayfly.yaml", pythonConfig))
	env = []string{"MAYFLY_SERVER=" + server.logged("serving")["url"].(string), "MAYFLY_TOKEN=" + pythonToken}
	t.Run("tests", func(t *testing.T) { run(t, "node", "client.test.js") })
	t.Run("documents", func(t *testing.T) {
		if len(examples) == 0 {
			t.Errorf("%s has no program", readme)
		}
		for _, example := range examples {
			if got := run(t, "node", fmt.Sprintf("line%d.js", example.line)); example.output == nil || got != *example.output {
				t.Errorf("%s:%d: the program prints %q, which is not what is shown", readme, example.line, got)
			}
		}
	})
}
