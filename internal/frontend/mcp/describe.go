package mcp

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/ratelimit"
)

// The names of the tools.
const (
	runCode    = "run_code"
	runShell   = "run_shell"
	readFile   = "read_file"
	writeFile  = "write_file"
	editFile   = "edit_file"
	listFiles  = "list_files"
	waitForJob = "wait_for_job"
	cancelJob  = "cancel_job"
)

const maxListedHosts = 40

// schema is a JSON Schema, or the properties of one.
type schema = map[string]any

func object(properties schema, required ...string) schema {
	s := schema{"type": "object", "additionalProperties": false}
	if properties != nil {
		s["properties"] = properties
	}
	if required != nil {
		s["required"] = required
	}
	return s
}

func field(kind, description string) schema { return schema{"type": kind, "description": description} }

func reads(title string) *sdk.ToolAnnotations {
	return &sdk.ToolAnnotations{Title: title, ReadOnlyHint: true, IdempotentHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)}
}

func overwrites(title string) *sdk.ToolAnnotations {
	return &sdk.ToolAnnotations{Title: title, IdempotentHint: true, DestructiveHint: new(true), OpenWorldHint: new(false)}
}

func runs(title string, p *api.Policy) *sdk.ToolAnnotations {
	return &sdk.ToolAnnotations{Title: title, DestructiveHint: new(true), OpenWorldHint: new(len(p.Hosts) > 0)}
}

// describe returns the tools that are of use under a policy.
func describe(p *api.Policy, unattended bool) []*sdk.Tool {
	list := []*sdk.Tool{{Name: runCode, Annotations: runs("Run code", p), Description: describeRun(p), InputSchema: runSchema(p)}}
	if slices.Contains(p.Languages, shellLanguage) {
		list = append(list, &sdk.Tool{
			Name: runShell, Annotations: runs("Run a shell command", p), Description: describeShell(p),
			InputSchema: object(withLimits(p, schema{"command": field("string", "One or more lines of bash.")}), "command"),
		})
	}
	if p.WorkspaceBytes > 0 {
		list = append(list, fileTools()...)
	}
	if !p.Holds || unattended {
		return list
	}
	id := object(schema{"id": field("string", "The job's id, as "+runCode+" gave it.")}, "id")
	return append(list, &sdk.Tool{
		Name: waitForJob, Annotations: reads("Wait for a held job"), InputSchema: id,
		Description: fmt.Sprintf("Get the result of a job that was held for approval. Waits up to %.0f s for a person to decide.", stallLimit.Seconds()),
	}, &sdk.Tool{
		Name: cancelJob, Annotations: overwrites("Cancel a held job"), InputSchema: id,
		Description: "Drop a job that is held for approval.",
	})
}

func fileTools() []*sdk.Tool {
	path := field("string", "Relative to /workspace.")
	return []*sdk.Tool{{
		Name: readFile, Annotations: reads("Read a file"),
		Description: "Read a file in /workspace. A PNG, JPEG or GIF comes back as an image. Long text comes in ranges, and a last line in brackets says where the next starts.",
		InputSchema: object(schema{
			"path":   path,
			"offset": field("integer", "The byte to start at. A negative one counts from the end."),
			"length": field("integer", fmt.Sprintf("How many bytes: %d by default, and at most %d.", defaultReadBytes, maxReadBytes)),
		}, "path"),
	}, {
		Name: writeFile, Annotations: overwrites("Write a file"),
		Description: "Create or replace a file in /workspace, with the folders that lead to it. Later calls of " + runCode + " find it there.",
		InputSchema: object(schema{
			"path":           path,
			"content":        field("string", "The whole text of the file."),
			"content_base64": field("string", "In place of content, for a file that is not text."),
		}, "path"),
	}, {
		Name: editFile, Annotations: &sdk.ToolAnnotations{Title: "Edit a file", DestructiveHint: new(true), OpenWorldHint: new(false)},
		Description: "Replace a piece of text in a file in /workspace.",
		InputSchema: object(schema{
			"path":        path,
			"old_string":  field("string", "The exact text to replace. It must be in the file just once, unless replace_all is set."),
			"new_string":  field("string", "The text to put in its place."),
			"replace_all": field("boolean", "Replace it wherever it is."),
		}, "path", "old_string", "new_string"),
	}, {
		Name: listFiles, Annotations: reads("List files"),
		Description: "List the files in /workspace at every depth, with their sizes.",
		InputSchema: object(schema{
			"path":   field("string", "Only this folder."),
			"offset": field("integer", "How many entries to skip."),
		}),
	}}
}

func runSchema(p *api.Policy) schema {
	language, required := field("string", "The language of code."), []string{"code"}
	if len(p.Languages) > 0 {
		language["enum"] = p.Languages
	}
	if len(p.Languages) == 0 || slices.Contains(p.Languages, jobs.DefaultLanguage) {
		language["default"] = jobs.DefaultLanguage
	} else {
		required = append(required, "language")
	}
	return object(withLimits(p, schema{
		"code":     field("string", "The code to run. Print what you want to see."),
		"language": language,
		"stdin":    field("string", "Standard input."),
		"args":     schema{"type": "array", "items": schema{"type": "string"}, "description": "The program's arguments."},
	}), required...)
}

// withLimits adds the properties of [callLimits].
func withLimits(p *api.Policy, properties schema) schema {
	limit := func(description string, usual, most int64) schema {
		return schema{"type": "integer", "description": description, "default": usual, "maximum": most}
	}
	usual, most := defaultLimits(p), p.Ceilings
	properties["timeout_ms"] = limit("Wall time.", usual.TimeoutMS, most.TimeoutMS)
	if !keepsState(p) {
		properties["memory_mb"] = limit("Memory in MiB, which the files that this call writes count towards.", usual.MemoryMB, most.MemoryMB)
		properties["disk_mb"] = limit("Size of each writable folder in MiB. The files already in /workspace must fit.", usual.DiskMB, most.DiskMB)
		return properties
	}
	// With a default, a host might send it, and undo an earlier change.
	const resizing = " in MiB. Leave it out unless it ran short: a change restarts the sandbox."
	properties["memory_mb"] = schema{"type": "integer", "description": "The sandbox's memory" + resizing, "maximum": most.MemoryMB}
	properties["disk_mb"] = schema{"type": "integer", "description": "The sandbox's disk" + resizing, "maximum": most.DiskMB}
	properties["restart"] = field("boolean", "Start a new sandbox first, which has only the files in /workspace.")
	return properties
}

// defaultLimits returns those of a call that names none. Its disk holds the largest workspace.
func defaultLimits(p *api.Policy) jobs.Limits {
	usual := p.Defaults
	if keepsState(p) {
		usual = p.Sandboxes.Defaults
	}
	usual.DiskMB = min(max(usual.DiskMB, p.WorkspaceBytes>>20), p.Ceilings.DiskMB)
	return usual
}

func describeShell(p *api.Policy) string {
	if !keepsState(p) {
		return "Run bash commands in a fresh sandbox, with the files, limits and network of " + runCode + "."
	}
	return "Run bash commands in the sandbox of " + runCode + ", with its limits and network. Each call has a new shell, which starts in /workspace. " +
		"What you start with & runs on, and its later output is dropped unless you send it to a file."
}

func describeRun(p *api.Policy) string {
	lines := []string{
		describeState(p), describeLanguages(p), describeLimits(p), describeFolders(p), describeNetwork(p),
	}
	for _, credential := range p.Credentials {
		lines = append(lines, describeCredential(credential))
	}
	lines = append(lines, describeQuota("this session", p.Quota), describeQuota("all of this account's sessions", p.TenantQuota))
	if p.Blocks {
		lines = append(lines, "The operator's rules block some code.")
	}
	if p.Holds {
		lines = append(lines, "Some code needs a person's approval.")
	}
	lines = append(lines, fmt.Sprintf("Output over %d bytes loses its middle.", shownBytes))
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n")
}

func describeState(p *api.Policy) string {
	const fresh = "Run a program in a fresh sandbox, and get its exit code and output. "
	if p.WorkspaceBytes == 0 {
		return fresh + "Nothing is kept from call to call."
	}
	files := fmt.Sprintf("It starts in /workspace, whose files are kept from call to call: up to %s, until unused for %v. To see an image that you saved, use %s.",
		size(p.WorkspaceBytes), strings.ToLower(units.HumanDuration(time.Duration(p.WorkspaceIdleMS)*time.Millisecond)), readFile)
	cells := cellLanguages(p)
	if len(cells) == 0 {
		return fresh + files + " Variables, processes and all other files are not kept."
	}
	return fmt.Sprintf("Run code in this session's sandbox. In %s it runs as a notebook's cell: variables and imports are kept from call to call, "+
		"you get the output and the last expression's value, and await works at the top level. The call ends with the last statement, so await what you need. "+
		"Background processes are kept too. Any other language but bash runs a whole program in a fresh sandbox. %s", strings.Join(cells, " and "), files)
}

func describeLanguages(p *api.Policy) string {
	if len(p.Languages) == 0 {
		return "Languages: none right now, because no suitable worker is live."
	}
	text := "Languages: " + strings.Join(p.Languages, ", ") + "."
	if slices.Contains(p.Languages, jobs.DefaultLanguage) {
		text += fmt.Sprintf(" Where Python has matplotlib, plt.show() returns the figure as an image, up to %d a call.", maxImages)
	}
	return text
}

func describeLimits(p *api.Policy) string {
	usual, most := defaultLimits(p), p.Ceilings
	text := fmt.Sprintf("Limits: timeout_ms %d (at most %d), memory_mb %d (at most %d), disk_mb %d (at most %d), %v CPU, %d processes and threads",
		usual.TimeoutMS, most.TimeoutMS, usual.MemoryMB, most.MemoryMB, usual.DiskMB, most.DiskMB, usual.CPUs, usual.Pids)
	if usual.CPUMS > 0 {
		text += fmt.Sprintf(", %d ms of CPU time", usual.CPUMS)
	}
	return text + "."
}

func describeFolders(p *api.Policy) string {
	if keepsState(p) {
		return "Writable folders: /workspace, /tmp and your home. You are not root."
	}
	text := "Writable folders: " + strings.Join(p.Writable, ", ") + "."
	if len(p.Writable) == 0 {
		text = "No folder is writable."
	}
	if p.NoExec {
		text += " Files that you add cannot be executed or loaded as native libraries."
	}
	return text
}

func describeNetwork(p *api.Policy) string {
	if len(p.Hosts)+len(p.MockedHosts) == 0 {
		return "Network: none, so nothing can be downloaded or installed."
	}
	text := "Network: only HTTP and HTTPS, through the proxy in HTTP_PROXY and HTTPS_PROXY."
	if slices.Contains(p.Hosts, "*") {
		text += " Any public host is allowed."
	}
	if named := slices.DeleteFunc(slices.Clone(p.Hosts), func(host string) bool { return host == "*" }); len(named) > 0 {
		text += " Allowed hosts: " + hostList(named) + "."
	}
	if len(p.MockedHosts) > 0 {
		text += " Hosts that a mock answers for: " + hostList(p.MockedHosts) + "."
	}
	return text + " All others are denied."
}

func hostList(hosts []string) string {
	if len(hosts) > maxListedHosts {
		return fmt.Sprintf("%s and %d more", strings.Join(hosts[:maxListedHosts], ", "), len(hosts)-maxListedHosts)
	}
	return strings.Join(hosts, ", ")
}

func describeCredential(c api.Credential) string {
	if c.TokenURL == "" {
		return fmt.Sprintf("Credential %s: requests to %s get their %s header set for you.", c.Name, c.Host, c.Header)
	}
	use := fmt.Sprintf(`as "%s: TOKEN"`, c.Header)
	if c.Basic {
		use = "as the password of Basic authentication"
	} else if c.Header == "Authorization" {
		use = `as "Authorization: Bearer TOKEN"`
	}
	return fmt.Sprintf("Credential %s: in the program, GET %s for a short-lived token, and send it at once to %s %s.", c.Name, c.TokenURL, c.Host, use)
}

func describeQuota(whose string, q ratelimit.Quota) string {
	var budgets []string
	add := func(limit int64, unit string) {
		if limit > 0 {
			budgets = append(budgets, fmt.Sprintf("%d %s", limit, unit))
		}
	}
	add(q.Jobs, "runs in all")
	add(q.JobsPerMinute, "runs a minute")
	add(q.CPUMS, "ms of CPU time in all")
	if budgets == nil {
		return ""
	}
	return fmt.Sprintf("Quota of %s: %s.", whose, strings.Join(budgets, ", "))
}
