package dispatcher_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/must"
)

// BenchmarkSubmit sends eight batches at once to two dispatchers that have no worker.
func BenchmarkSubmit(b *testing.B) {
	const batches, size = 8, 250
	for name, sessionOf := range map[string]func(int) int{"one session": func(int) int { return 0 }, "a session each": func(n int) int { return n }} {
		b.Run(name, func(b *testing.B) {
			s := newStore(b)
			urls, sent := []string{s.serve("one"), s.serve("two")}, 0
			for b.Loop() {
				var group errgroup.Group
				for i := range batches {
					var lines strings.Builder
					for range size {
						sent++
						fmt.Fprintf(&lines, `{"code": "pass", "session": "s%d", "limits": {"output_bytes": 1024}}`+"\n", sessionOf(sent))
					}
					group.Go(func() error { return postBatch(urls[i%2], lines.String(), size) })
				}
				must.Do(b, group.Wait())
			}
			b.ReportMetric(float64(sent)/b.Elapsed().Seconds(), "jobs/s")
		})
	}
}

func postBatch(url, lines string, size int) error {
	response, err := http.Post(url+"/v1/batch", api.BatchMediaType, strings.NewReader(lines))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && strings.Count(string(answer), `"status":"queued"`) != size {
		return fmt.Errorf("not all were queued: %.300s", answer)
	}
	return err
}
