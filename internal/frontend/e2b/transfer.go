package e2b

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"github.com/mayfly-fleet/mayfly/jobs"
)

func (v *visit) download(w http.ResponseWriter, r *http.Request) error {
	content, _, err := v.service.OpenSandboxFile(r.Context(), v.caller, v.at(r.URL.Query().Get("path")))
	if err != nil {
		return err
	}
	defer content.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment")
	if _, err := io.Copy(w, content); err != nil {
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	}
	return nil
}

// written is a file that an upload made.
type written struct {
	Name string `json:"name"`
	Path string `json:"path"`
	Type string `json:"type"`
}

func (v *visit) upload(w http.ResponseWriter, r *http.Request) error {
	files, err := v.writeAll(r)
	// Most clients read no answer until they have sent everything.
	_, _ = io.CopyN(io.Discard, r.Body, 8*jobs.MaxRequestBytes)
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, files)
}

// writeAll writes the one file that a body is, or each file of a form.
func (v *visit) writeAll(r *http.Request) (files []written, _ error) {
	body, err := contentOf(r)
	if err != nil {
		return nil, err
	}
	write := func(name string, content io.Reader) error {
		if name == "" {
			return jobs.Invalid("path", "is empty")
		}
		at := v.at(name)
		files = append(files, written{Name: path.Base(at.Path), Path: at.Path, Type: "file"})
		_, err := v.service.PutSandboxFile(r.Context(), v.caller, at, 0, v.receive(wellFormed{content}))
		return err
	}
	named := r.URL.Query().Get("path")
	mediaType, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if mediaType != "multipart/form-data" {
		err := write(named, body)
		return files, err
	}
	for form := multipart.NewReader(body, params["boundary"]); ; {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF: // one that is wrapped is of a form that was cut short
			return files, nil
		case err != nil:
			return nil, jobs.Invalid("body", "is not a whole form")
		case len(files) == jobs.MaxFiles:
			return nil, jobs.Invalid("body", "has more than %d files", jobs.MaxFiles)
		}
		_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // FileName would drop the folders
		if err := write(cmp.Or(named, params["filename"]), part); err != nil {
			return nil, err
		}
	}
}

// contentOf returns an upload's body without its compression.
func contentOf(r *http.Request) (io.Reader, error) {
	for name := range r.Header {
		if strings.HasPrefix(name, "X-Metadata-") {
			return nil, errUnsupported("metadata on files")
		}
	}
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
		return r.Body, nil
	case "gzip":
		plain, err := gzip.NewReader(r.Body)
		if err != nil {
			return nil, jobs.Invalid("body", "is not in gzip")
		}
		return plain, nil
	default:
		return nil, jobs.Invalid("Content-Encoding", "%.32q is not gzip", encoding)
	}
}

// wellFormed gives the errors of a decoder as the caller's fault.
type wellFormed struct{ content io.Reader }

func (r wellFormed) Read(p []byte) (int, error) {
	n, err := r.content.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = jobs.Invalid("body", "is malformed or was cut short: %v", err)
	}
	return n, err
}
