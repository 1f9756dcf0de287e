package mcp

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	maxEditBytes = 2 << 20 // of a file, before and after
	// editTries is how many other writers may come between an edit's read and its write.
	editTries = 16
)

type editInput struct {
	Path       string  `json:"path"`
	OldString  string  `json:"old_string"`
	NewString  *string `json:"new_string"`
	ReplaceAll bool    `json:"replace_all"`
}

func (t *tools) edit(ctx context.Context, _ *sdk.CallToolRequest, in editInput) (*sdk.CallToolResult, error) {
	switch {
	case in.OldString == "":
		return nil, jobs.Invalid("old_string", "is required; %s makes a new file", writeFile)
	case in.NewString == nil:
		return nil, jobs.Invalid("new_string", "is required; an empty one deletes old_string")
	}
	for tries := 1; ; tries++ {
		answer, err := t.tryEdit(ctx, in)
		if !hasStatus(err, http.StatusConflict) || tries == editTries {
			return answer, err
		}
	}
}

func (t *tools) tryEdit(ctx context.Context, in editInput) (*sdk.CallToolResult, error) {
	file, err := t.file(ctx, in.Path)
	if err != nil {
		return nil, err
	}
	content, err := t.Client.GetFileRange(ctx, t.Session, file.Path, 0, maxEditBytes+1)
	if err != nil {
		return nil, err
	}
	text, old, replacement := string(content), in.OldString, *in.NewString
	if !strings.Contains(text, old) && strings.Contains(text, "\r\n") { // a model seldom writes these line ends
		crlf := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")
		old, replacement = crlf.Replace(old), crlf.Replace(replacement)
	}
	count, first := strings.Count(text, old), strings.Index(text, old)
	switch {
	case max(len(text), len(text)+count*(len(replacement)-len(old))) > maxEditBytes:
		return nil, jobs.Invalid("path", "%q is, or would be, over %s; change it with %s", file.Path, size(maxEditBytes), runCode)
	case count == 0:
		return nil, jobs.Invalid("old_string", "is not in %q; read the file, and give the text exactly, with its white space", file.Path)
	case first != strings.LastIndex(text, old) && !in.ReplaceAll:
		return nil, jobs.Invalid("old_string", "is in %q more than once; add the lines around it, or set replace_all", file.Path)
	}
	options := client.PutOptions{Policy: t.Policy, Replaces: fmt.Sprintf("%x", sha256.Sum256(content))}
	edited := []byte(strings.ReplaceAll(text, old, replacement))
	if _, err := t.Client.PutFile(ctx, t.Session, file.Path, edited, options); err != nil {
		// An upload that is repeated after a lost answer conflicts with itself.
		if !hasStatus(err, http.StatusConflict) || !t.holds(ctx, file.Path, edited) {
			return nil, err
		}
	}
	line := 1 + strings.Count(text[:first], "\n")
	if count > 1 {
		return success(fmt.Sprintf("Edited %s in %d places, the first at line %d.", quoted(file.Path), count, line)), nil
	}
	return success(fmt.Sprintf("Edited %s at line %d.", quoted(file.Path), line)), nil
}

// holds reports whether a file is known to have some content.
func (t *tools) holds(ctx context.Context, path string, content []byte) bool {
	now, err := t.Client.GetFileRange(ctx, t.Session, path, 0, maxEditBytes+1)
	return err == nil && bytes.Equal(now, content)
}
