package executor

import (
	"fmt"
	"strings"

	"github.com/mayfly-fleet/mayfly/deploy/images"
)

// extraLanguages returns the built-in languages whose images are built only on request.
func extraLanguages() map[string]Language {
	languages := map[string]Language{
		"java": {
			Packages:  "default-jdk-headless libjavatuples-java",
			File:      "Main.java",
			Toolchain: "javac",
			Setup:     images.JavaSetup,
			Compile:   []string{SetupDir + "/compile", "{heap_mb}", "main.jar", "Main.java", compileFlags},
			Built:     []string{"main.jar"},
			Run:       []string{SetupDir + "/run", "{cpus}", "{heap_mb}", "{stack_kb}", "main.jar"},

			RunWithoutSetup: []string{"java", "-Xmx{heap_mb}m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "Main.java"},
		},
		"rust": {
			Packages:  "rustc",
			File:      "main.rs",
			Toolchain: "rustc",
			Compile:   []string{"sh", "-c", rustCompile, "rustc", "-o", "main", "main.rs", compileFlags},
			Built:     []string{"main"},
			Run:       []string{"./main"},
		},
		"typescript": {
			Packages:  "node-typescript",
			File:      "main.ts",
			Toolchain: "tsc",
			Compile:   []string{"sh", "-c", typeScriptCompile, "tsc", "main.out", "main.ts", compileFlags},
			Built:     []string{"main.out/**"},
			Run:       runNode("main.out"),
			Env:       map[string]string{"NODE_PATH": nodePath},
		},
		"csharp": {
			Packages:  "mono-mcs libmono-system-numerics4.0-cil",
			File:      "main.cs",
			Toolchain: "mcs",
			Compile:   []string{"sh", "-c", cSharpCompile, "mcs", "main.exe", compileFlags},
			Built:     []string{"main.exe"},
			Run:       []string{"mono", "main.exe"},
			Env: map[string]string{
				"MONO_GC_PARAMS": "soft-heap-limit={heap_mb}m", // Mono too sizes its heap by the machine's memory
				"MONO_LOG_DEST":  "/dev/null",                  // or standard output would say that a thread's priority cannot be set
			},
		},
		"php": {
			Packages: "php-cli php-bcmath php-gmp php-mbstring",
			File:     "main.php",
			Setup:    images.PHPSetup,
			Run: []string{
				"php", "-d", "memory_limit=-1", "-d", "display_errors=stderr", "-d", "log_errors=0", "-d", "zend.assertions=1", "main.php",
			},
			Env:                  map[string]string{"PHP_INI_SCAN_DIR": ":" + SetupDir}, // after PHP's own folder
			SetupFollowsPackages: true,
		},
		"ruby": {
			Packages: "ruby",
			File:     "main.rb",
			Run:      []string{"ruby", "main.rb"},
			// The default, 1 MiB, ends a recursion at a depth of about 10,000.
			Env: map[string]string{"RUBY_THREAD_VM_STACK_SIZE": fmt.Sprint(32 << 20)},
		},
		"lua":  {Packages: "lua5.4 lua-unit", File: "main.lua", Run: []string{"lua", "main.lua"}},
		"perl": {Packages: "perl libdata-compare-perl libtest-deep-perl", File: "main.pl", Run: []string{"perl", "main.pl"}},
		"r":    {Packages: "r-base-core", File: "main.R", Run: []string{"Rscript", "main.R"}},
	}
	for name, l := range languages {
		l.BuiltImage, l.Extra, l.Optional, l.OnDemand = "mayfly-"+name+":latest", true, true, true
		languages[name] = l
	}
	return languages
}

// BuildAdvice says how BuiltImage is built.
func (l Language) BuildAdvice() string {
	command := "make images"
	if l.Extra {
		command += " IMAGES=" + strings.TrimSuffix(strings.TrimPrefix(l.BuiltImage, "mayfly-"), ":latest")
	}
	return "`" + command + "` in Mayfly's release or source folder"
}

// InstallAdvice says how a worker gets a language that is Extra. It is empty for any other.
func (l Language) InstallAdvice() string {
	if !l.Extra {
		return ""
	}
	return fmt.Sprintf("run `apt-get install %s`, or for a worker that uses Mayfly's images build it with %s; then restart the worker", l.Packages, l.BuildAdvice())
}

// rustCompile leaves the edition to the job if that names one, since rustc takes only one.
const rustCompile = `grep -qs -e --edition ` + CompileFlagsFile + ` || set -- --edition=2021 "$@"
exec rustc -C opt-level=2 -C strip=debuginfo "$@"
`

// typeScriptCompile makes a folder that Node can run. What has no types here has the type
// any, as Node's own names have on a machine without @types/node.
const typeScriptCompile = `set -eu
out=$1 ambient=${TMPDIR:-/tmp}/ambient.d.ts
shift
mkdir -p "$out"
echo '{"main": "main.js"}' >"$out/package.json"
echo 'declare module "*";' >"$ambient"
for types in /usr/local/lib/node_modules /usr/lib/node_modules /usr/share/nodejs; do
	types=$types/@types/node/index.d.ts
	[ ! -e "$types" ] || break
done
if [ -e "$types" ]; then
	set -- "$types" "$@"
else
	echo 'declare var require: any, module: any, exports: any, process: any, console: any, Buffer: any, __dirname: string,
		__filename: string, setTimeout: any, clearTimeout: any, setInterval: any, clearInterval: any, setImmediate: any,
		structuredClone: any, performance: any; type Buffer = any;' >>"$ambient"
fi
exec tsc --target es2022 --lib esnext --module commonjs --moduleDetection force --esModuleInterop --skipLibCheck \
	--rootDir . --outDir "$out" "$ambient" "$@" >&2
`

const cSharpCompile = `out=$1
shift
exec mcs -langversion:latest -warn:0 -unsafe -r:System.Numerics -out:"$out" "$@" *.cs
`
