package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/mayfly-fleet/mayfly/tracing/audit"
	"github.com/mayfly-fleet/mayfly/tracing/export"
)

func printExport(ctx context.Context, conn connection, out io.Writer, session string) error {
	file, err := conn.Export(ctx, session)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(out, file); err != nil {
		return fmt.Errorf("the export is incomplete: %w", err)
	}
	return nil
}

// isExport reports whether path is a regular file that starts as an export does.
func isExport(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(export.Start)))) // whoever reads it next reports the error
	return string(start) == export.Start
}

func (a *auditCommand) verifyExport(ctx context.Context, msg *messenger, keys []audit.Key, sum *verifyReport, args []string) error {
	if len(args) > 0 || !a.prunedBefore.IsZero() {
		return errors.New("an export is verified whole, with no job and no --pruned-before")
	}
	file, err := os.Open(a.saved)
	if err != nil {
		return fmt.Errorf("--trail: %w", err)
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	header, err := export.Verify(file, keys, sum)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", a.saved, cmp.Or(ctx.Err(), err))
	case a.session != "" && header.Session != a.session:
		return fmt.Errorf("%s is of session %q, not %s", a.saved, header.Session, a.session)
	case keys == nil:
		msg.sayf("the export is checked against the keys that it carries, which a forger would replace too: give --keys to rule that out")
	}
	return nil
}
