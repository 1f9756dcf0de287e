package rest

import (
	"io"
	"net/http"
	"time"

	"github.com/mayfly-fleet/mayfly/internal/frontend/spool"
	"github.com/mayfly-fleet/mayfly/internal/service"
)

// startStream sets the header of an answer that is sent a part at a time.
func startStream(w http.ResponseWriter, mediaType string) {
	header := w.Header()
	header.Set("Content-Type", mediaType)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	header.Set("X-Accel-Buffering", "no") // or nginx would hold the parts back
}

// writeBy lets put write until a deadline.
func writeBy(w http.ResponseWriter, deadline time.Time, put func(io.Writer) error) error {
	_ = http.NewResponseController(w).SetWriteDeadline(deadline) // fails on a closed connection, as the write then does
	return put(w)
}

// flushBy is [writeBy], and sends it all.
func flushBy(w http.ResponseWriter, deadline time.Time, put func(io.Writer) error) error {
	if err := writeBy(w, deadline, put); err != nil {
		return err
	}
	return http.NewResponseController(w).Flush()
}

func nothing(io.Writer) error { return nil }

// pacedWriter gives each write a deadline of its own, for an answer that has long pauses.
type pacedWriter struct{ http.ResponseWriter }

func (w pacedWriter) Write(p []byte) (int, error) {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(service.TransferDeadline(int64(len(p)))) // if it fails, so does the write
	return w.ResponseWriter.Write(p)
}

// Flush is for handlers that look for an [http.Flusher]. If it fails, so does the next write.
func (w pacedWriter) Flush() { _ = flushBy(w.ResponseWriter, service.TransferDeadline(0), nothing) }

func (w pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// lateWriter passes small writes on at once, and spools everything from the first large one
// on. So a handler whose answer ends with a large write returns without waiting for its client.
type lateWriter struct {
	pacedWriter
	spool *spool.Spool
}

func (w *lateWriter) Write(p []byte) (int, error) {
	if w.spool.Size() > 0 || len(p) > service.FreeBytes {
		if n, err := w.spool.Write(p); err == nil {
			return n, nil
		}
	}
	if err := w.catchUp(); err != nil {
		return 0, err
	}
	return w.pacedWriter.Write(p)
}

// catchUp sends what is spooled.
func (w *lateWriter) catchUp() error {
	if w.spool.Size() == 0 {
		return nil
	}
	defer w.spool.Reset()
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(service.TransferDeadline(w.spool.Size())) // if it fails, so does the write
	return w.spool.SendTo(w.ResponseWriter)
}

// statusWriter notes the status that a handler chooses.
type statusWriter struct {
	http.ResponseWriter
	status *int
}

func (w statusWriter) WriteHeader(status int) {
	*w.status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
