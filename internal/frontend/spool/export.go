package spool

import (
	"context"
	"io"
	"mime"
	"net/http"

	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/tracing/export"
)

// SendExport answers with a session's export, and closes that. It spools a line at a time.
func (s *Spool) SendExport(ctx context.Context, w http.ResponseWriter, session *service.Export) {
	defer session.Close()
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": "session.jsonl"}))
	w.Header().Set("Content-Type", export.MediaType)
	err := session.Send(ctx, func(line []byte) error {
		_ = http.NewResponseController(w).SetWriteDeadline(service.TransferDeadline(int64(len(line)))) // if it fails, so does the write
		put := func(w io.Writer) error {
			_, err := w.Write(line)
			return err
		}
		if s.Fill(put) == nil {
			put = s.SendTo
		}
		return put(w)
	})
	if err != nil {
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	}
}
