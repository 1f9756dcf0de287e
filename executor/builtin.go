package executor

import (
	"maps"

	"github.com/mayfly-fleet/mayfly/deploy/images"
	"github.com/mayfly-fleet/mayfly/executor/internal/assets"
)

// CompileFlagsFile is the file in which a job gives its compiler more arguments, one a line.
const CompileFlagsFile = "compile_flags.txt"

// compileFlags is the word that has a compiler read that file. It is left out for a job without one.
const compileFlags = "@" + CompileFlagsFile

const nodePath = "/usr/local/lib/node_modules:/usr/lib/node_modules:/usr/share/nodejs"

// DefaultLanguages returns the built-in languages.
func DefaultLanguages() map[string]Language {
	languages := map[string]Language{
		"python": {
			BuiltImage: "mayfly-python:latest",
			File:       "main.py",
			Run:        []string{"python3", "main.py"},
			Env:        map[string]string{"MPLBACKEND": "agg"},
			Unbuffered: map[string]string{"PYTHONUNBUFFERED": "1"},
			Preload:    []string{"numpy", "typing", "json", "re", "random", "collections"},
			Plots:      true,
			Optional:   true,
		},
		"bash": {
			BuiltImage: "mayfly-bash:latest",
			File:       "main.sh",
			Run:        []string{"bash", "main.sh"},
			Optional:   true,
		},
		"javascript": {
			BuiltImage: "mayfly-javascript:latest",
			File:       "main.js",
			Run:        runNode("main.js"),
			Env:        map[string]string{"NODE_PATH": nodePath},
			Optional:   true, OnDemand: true,
		},
		"c": {
			BuiltImage: "mayfly-cpp:latest",
			File:       "main.c",
			Compile:    []string{"gcc", "-O2", "-pipe", "-o", "main", "main.c", "-lm", compileFlags},
			Built:      []string{"main"},
			Run:        []string{"./main"},
			Optional:   true, OnDemand: true,
		},
		"cpp": {
			BuiltImage: "mayfly-cpp:latest",
			File:       "main.cpp",
			Setup:      images.CppSetup, SetupOptional: true,
			// Published scores come from plain g++, and optimising changes what faulty programs do.
			Compile:  []string{"g++", "-pipe", "-I" + SetupDir + "/include", "-o", "main", "main.cpp", compileFlags},
			Built:    []string{"main"},
			Run:      []string{"./main"},
			Optional: true, OnDemand: true,
		},
		"go": {
			BuiltImage: "mayfly-go:latest",
			File:       "main.go",
			Toolchain:  "go",
			Setup:      images.GoSetup,
			Compile:    []string{"sh", "-c", goCompile, "go", "main"},
			Built:      []string{"main"},
			Run:        []string{"./main"},
			Env: map[string]string{
				"PATH":       "/usr/local/go/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
				"GOMAXPROCS": "{cpus}", "GOMEMLIMIT": "{heap_mb}MiB", "MAYFLY_STACK_KB": "{stack_kb}",
			},
			Optional: true, OnDemand: true,
		},
		"pyodide": pyodide(),
		"wasm":    wasm(),
	}
	maps.Copy(languages, extraLanguages())
	return languages
}

// runNode tells Node the limits. It sizes its heap by the machine's memory, and would collect too late.
func runNode(program string) []string {
	return []string{"node", "--stack-size={stack_kb}", "--max-old-space-size={memory_mb}", program}
}

func pyodide() Language {
	const home = "/usr/local/lib/pyodide"
	return Language{
		BuiltImage: "mayfly-pyodide:latest",
		File:       "main.py",
		Run: []string{
			"node", "--disallow-code-generation-from-strings", "--stack-size={stack_kb}", "--max-old-space-size={memory_mb}",
			// Compiling less of the interpreter, on fewer threads, leaves the program more memory.
			"--wasm-lazy-compilation", "--wasm-dynamic-tiering", "--max-semi-space-size=2", "--v8-pool-size=1",
			"-e", assets.PyodideRunner, home, assets.PyodidePrelude,
		},
		Unbuffered: map[string]string{"PYTHONUNBUFFERED": "1"},
		ResidentMB: 144,
		Needs:      Prerequisite{File: home + "/pyodide.asm.wasm", Installer: "scripts/pyodide.sh in Mayfly's release or source folder"},
		Optional:   true, OnDemand: true,
	}
}

func wasm() Language {
	const runner, module, cache = "mayfly-wasm", "main.wasm", ".mayfly-wasm"
	return Language{
		BuiltImage: "mayfly-wasm:latest",
		File:       module,
		Binary:     true,
		Runner:     runner,
		Compile:    []string{SetupDir + "/" + runner, "compile", module, cache},
		Built:      []string{cache + "/*/*"},
		// Being resident keeps the job's variables from the runner, and the image's from the module.
		Run:        []string{SetupDir + "/" + runner, "run", module, cache},
		Env:        map[string]string{"GOMAXPROCS": "1", "GOMEMLIMIT": "{heap_mb}MiB"},
		Unenforced: []string{"stack_mb"}, // wazero's call stack has a fixed greatest size
		ResidentMB: 4,
		Optional:   true, OnDemand: true,
	}
}

// goCompile builds the workspace's package with one more file, since only a call can
// limit Go's stacks. The go command needs a cache that it can write, so the compiler
// and the linker are called directly, unless the job is a module or the image has no
// compiled library.
const goCompile = `set -eu
out=$1 archive=${TMPDIR:-/tmp}/main.a
cat >mayfly_stack.go <<'END'
package main

import (
	mayflyOS "os"
	mayflyDebug "runtime/debug"
	mayflyStrconv "strconv"
)

func init() {
	if kb, err := mayflyStrconv.Atoi(mayflyOS.Getenv("MAYFLY_STACK_KB")); err == nil {
		mayflyDebug.SetMaxStack((kb + 1023) >> 10 << 20)
	}
}
END
set --
for file in *.go; do
	case $file in *_test.go) ;; *) set -- "$@" "./$file" ;; esac
done
export CGO_ENABLED=0 GOTOOLCHAIN=local GOPROXY=off
[ ! -e go.mod ] || exec go build -o "$out" .
[ -e /opt/mayfly/importcfg ] || exec go build -o "$out" "$@"
/opt/mayfly/tool/compile -p main -complete -dwarf=false -importcfg /opt/mayfly/importcfg -pack -o "$archive" "$@" >&2
exec /opt/mayfly/tool/link -s -w -importcfg /opt/mayfly/importcfg -o "$out" "$archive"
`
