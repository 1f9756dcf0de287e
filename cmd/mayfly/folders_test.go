package main

import (
	"slices"
	"testing"
)

func TestAPolicysFoldersReachTheSandbox(t *testing.T) {
	const code = `"code": "cp /bin/true /tmp && echo -n copied; /tmp/true && echo -n ran; touch here && echo -n wrote"`
	config := write(t, "c.yaml", "policies: {default: {writable: [/tmp], noexec: true}, sealed: {writable: []}}")
	got := mayfly(t, `{`+code+`}
		{`+code+`, "policy": "sealed"}
		{`+code+`, "writable": []}
		{`+code+`, "writable": ["/workspace"]}
		{"code": "int main() {}", "language": "c"}`, "batch", "-", "--backend=native", "--config", config, "--language=bash", "--timeout=1m")
	want := []string{"1 failed copied", "2 failed", "3 failed", "4 invalid", "5 invalid"}
	if !slices.Equal(outcomes(t, got.stdout), want) {
		t.Errorf("got %q, want %q: %+v", outcomes(t, got.stdout), want, got)
	}
	wantAll(t, got.stderr, "the policy allows only /tmp", `"c" is compiled, and the job or its policy sets noexec`)
}
