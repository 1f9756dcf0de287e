package rest

import (
	"io"
	"mime"
	"net/http"
	"path"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/frontend/spool"
	"github.com/mayfly-fleet/mayfly/internal/service"
)

// attachment serves what a program made, so that no browser runs it as a page of ours.
type attachment struct{ spool.Download }

func attach(download spool.Download, err error) (http.Handler, error) {
	return attachment{download}, err
}

func (a attachment) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	setAttachment(w.Header(), a.MediaType, a.Path)
	_ = http.NewResponseController(w).SetWriteDeadline(service.TransferDeadline(a.Size))
	if a.Content != nil {
		http.ServeContent(w, r, "", time.Time{}, a.Content)
	} else if a.SendTo(w) != nil {
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	}
}

// streamedAttachment is an [attachment] of unknown size, which it closes.
type streamedAttachment struct {
	path    string
	content io.ReadCloser
}

func (a streamedAttachment) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer a.content.Close()
	setAttachment(w.Header(), "application/octet-stream", a.path)
	if r.Method == http.MethodHead {
		return
	}
	if _, err := io.Copy(pacedWriter{w}, a.content); err != nil {
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	}
}

func setAttachment(header http.Header, mediaType, name string) {
	header.Set("Content-Type", mediaType)
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
}
