package jobs

import (
	"bytes"
	"net/http"
	"net/url"
	"path"
	"strings"
)

// What a result carries of its files. The others it refers to.
const (
	MaxInlineFileBytes = 256 << 10 // of one file
	MaxInlineBytes     = 1 << 20   // of all together
)

// ResultFile is a file that a job made. It has its content or a URL, unless it is empty.
type ResultFile struct {
	Path          string `json:"path" doc:"Relative to the workspace, with forward slashes."`
	MediaType     string `json:"media_type" doc:"Judged by the name, or else by the content."`
	Size          int64  `json:"size" doc:"In bytes."`
	ContentBase64 []byte `json:"content_base64,omitempty" doc:"The content, unless url stands in its place."`
	URL           string `json:"url,omitempty" doc:"Where to get a large file, with the same token. Relative to the server's URL."`
}

// NewResultFile returns a file that has its content.
func NewResultFile(name string, content []byte) ResultFile {
	return ResultFile{Path: name, MediaType: MediaType(name, content), Size: int64(len(content)), ContentBase64: content}
}

// Bytes returns the file's content, which is nil if it has a URL in its place.
func (f ResultFile) Bytes() []byte { return f.ContentBase64 }

// FileURL returns the path at which a server has a file of a job's result.
func FileURL(job, name string) string {
	segments := strings.Split(name, "/")
	for i, segment := range segments {
		segments[i] = url.PathEscape(segment)
	}
	return "/v1/jobs/" + url.PathEscape(job) + "/files/" + strings.Join(segments, "/")
}

// mediaTypes holds the formats that their content does not give away. Package mime
// reads the host's tables, by which two nodes could disagree.
var mediaTypes = map[string]string{
	".arrow":   "application/vnd.apache.arrow.file",
	".css":     "text/css",
	".csv":     "text/csv",
	".docx":    "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
	".htm":     "text/html",
	".html":    "text/html",
	".ipynb":   "application/x-ipynb+json",
	".js":      "text/javascript",
	".json":    "application/json",
	".jsonl":   "application/jsonl",
	".md":      "text/markdown",
	".parquet": "application/vnd.apache.parquet",
	".pptx":    "application/vnd.openxmlformats-officedocument.presentationml.presentation",
	".py":      "text/x-python",
	".sqlite":  "application/vnd.sqlite3",
	".svg":     "image/svg+xml",
	".tar":     "application/x-tar",
	".tif":     "image/tiff",
	".tiff":    "image/tiff",
	".toml":    "application/toml",
	".tsv":     "text/tab-separated-values",
	".txt":     "text/plain",
	".xlsx":    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
	".xml":     "application/xml",
	".yaml":    "application/yaml",
	".yml":     "application/yaml",
}

// MediaType returns a file's media type, without parameters. It is the same on every
// machine, and a file is called a PNG, a JPEG or a PDF only if it starts as one.
func MediaType(name string, content []byte) string {
	if known, ok := mediaTypes[strings.ToLower(path.Ext(name))]; ok {
		return known
	}
	sniffed, _, _ := strings.Cut(http.DetectContentType(content), ";")
	if sniffed == "image/bmp" && !bytes.Contains(content[:min(len(content), 32)], []byte{0}) {
		return "text/plain" // it only starts with "BM"
	}
	return sniffed
}
