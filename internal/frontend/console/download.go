package console

import (
	"io"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/mayfly-fleet/mayfly/internal/frontend/spool"
)

const svg = "image/svg+xml"

// imageTypes are those that browsers show in an img element, where even an SVG runs no script and loads nothing.
var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp", svg}

func isImage(mediaType string) bool { return slices.Contains(imageTypes, mediaType) }

// withPath passes on the file that a request's path names.
func withPath(handle func(v *visit, name string) error) func(*visit) error {
	return func(v *visit) error {
		if !fs.ValidPath(v.PathValue("path")) {
			return errNoPage
		}
		return handle(v, v.PathValue("path"))
	}
}

func (v *visit) file(name string) error {
	file, err := v.Service.JobFile(v.Context(), v.caller, v.id(), name)
	if err != nil {
		return err
	}
	return v.download(v.spool.JobFile(file))
}

// document serves in full what a job's page shows only part of.
func (v *visit) document() error {
	var document any
	var err error
	part := v.PathValue("part")
	switch part {
	case "result":
		document, err = v.result()
	case "request":
		document, err = v.Service.Request(v.Context(), v.caller, v.id())
	case "fixtures":
		document, err = v.Service.JobFixtures(v.Context(), v.caller, v.id())
	case "audit":
		document, err = v.Service.JobAudit(v.Context(), v.caller, v.id())
	default:
		err = errNoPage
	}
	if err != nil {
		return err
	}
	return v.download(v.spool.Document(part+".json", "application/json", v.share.Size(), func(w io.Writer) error {
		return json.MarshalEncode(jsontext.NewEncoder(w, jsontext.AllowInvalidUTF8(true)), document)
	}))
}

// download sends a file, unless err is set, so that no browser will open it as a page. It
// keeps its media type only if it is an image.
func (v *visit) download(file spool.Download, err error) error {
	if err != nil {
		return err
	}
	mediaType := file.MediaType
	if !isImage(mediaType) {
		mediaType = "application/octet-stream"
	}
	v.writer.Header().Set("Content-Type", mediaType)
	v.writer.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(file.Path)}))
	if file.SendTo(v.writer) != nil {
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	}
	return nil
}
