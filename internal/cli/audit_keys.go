package cli

import (
	"context"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// printKeys prints an [api.KeyList] with a key on each line, for ease of editing.
func printKeys(ctx context.Context, conn connection, out io.Writer) error {
	keys, err := conn.AuditKeys(ctx)
	if err != nil {
		return err
	}
	lines := make([]string, len(keys))
	for i, key := range keys {
		line, err := jsonLine(key)
		if err != nil {
			return err
		}
		lines[i] = "  " + strings.TrimSpace(string(line))
	}
	_, err = fmt.Fprintf(out, "{\"keys\": [\n%s\n]}\n", strings.Join(lines, ",\n"))
	return writeError(err)
}

// readKeys refuses a member that it does not know, which may be a misspelt "revoked".
func readKeys(path string) ([]audit.Key, error) {
	data, err := readSmall(path)
	if err != nil {
		return nil, err
	}
	var list api.KeyList
	if err := json.Unmarshal(data, &list, json.RejectUnknownMembers(true)); err != nil {
		return nil, fmt.Errorf("it is not what --print-keys prints: %w", err)
	}
	if len(list.Keys) == 0 {
		return nil, errors.New("it lists no key")
	}
	for i, key := range list.Keys {
		raw, err := hex.DecodeString(key.Key)
		if err != nil || len(raw) != ed25519.PublicKeySize || key.Node == "" || key.Role != audit.Dispatcher && key.Role != audit.Worker {
			return nil, fmt.Errorf("key %d needs 64 hexadecimal digits, a node, and a role of dispatcher or worker", i+1)
		}
	}
	return list.Keys, nil
}
