package queue

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"unsafe"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// maxInlineTests is the most that test cases take of a job's own record.
	maxInlineTests = 16 << 10
	// maxCachedTests bounds the memory of the test sets that a node keeps at hand.
	maxCachedTests = 128 << 20
)

// PutTests stores valid test cases for a tenant, and returns the id that a job's
// TestSet takes.
func (q *Queue) PutTests(ctx context.Context, tenant string, tests []jobs.Test) (id string, err error) {
	content, err := encode(tests)
	if err != nil {
		return "", err
	}
	blob, err := q.PutBlob(ctx, tenant, content)
	return blob.Digest, err
}

// Tests returns the cases of a stored set. Their contents are shared with other
// callers, and must not be written to. A blob that holds something else is
// [ErrNoBlob].
func (q *Queue) Tests(ctx context.Context, set Blob) ([]jobs.Test, error) {
	if tests, ok := q.testSets.get(set); ok {
		return tests, nil
	}
	done, err := q.transfers.await(ctx, set)
	if err != nil {
		return nil, err
	}
	defer done()
	if tests, ok := q.testSets.get(set); ok {
		return tests, nil
	}
	content, err := q.GetBlob(ctx, set)
	if err != nil {
		return nil, err
	}
	var tests []jobs.Test
	if err := decode(content, &tests); errors.Is(err, ErrNewerFormat) {
		return nil, err
	} else if err != nil || len(tests) == 0 || jobs.ValidateTests(tests) != nil {
		return nil, ErrNoBlob
	}
	q.testSets.add(set, tests, int64(len(content)))
	return slices.Clone(tests), nil
}

// splitTests returns job with large test cases replaced by the id of their set,
// and the content of that set. Any other job comes back as it is.
func splitTests(tenant string, job *jobs.Job) (*jobs.Job, []byte, error) {
	if len(job.Tests) == 0 {
		return job, nil, nil
	}
	content, err := encode(job.Tests)
	if err != nil || len(content) <= maxInlineTests {
		return job, nil, err
	}
	split := *job
	split.Tests, split.TestSet = nil, BlobOf(tenant, content).Digest
	return &split, content, nil
}

// testCache keeps the sets that were used last. It is safe for concurrent use.
type testCache struct {
	mu         sync.Mutex
	sets       *simplelru.LRU[Blob, cachedTests]
	size, most int64
}

type cachedTests struct {
	tests []jobs.Test
	size  int64
}

func newTestCache(most int64) *testCache {
	c := &testCache{most: most}
	// Its one error is for a count below 1.
	c.sets, _ = simplelru.NewLRU(math.MaxInt, func(_ Blob, gone cachedTests) { c.size -= gone.size })
	return c
}

func (c *testCache) get(set Blob) ([]jobs.Test, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cached, ok := c.sets.Get(set)
	return slices.Clone(cached.tests), ok
}

func (c *testCache) add(set Blob, tests []jobs.Test, encoded int64) {
	size := encoded + recordOverhead
	for i := range tests {
		size += int64(unsafe.Sizeof(tests[i])) + int64(len(tests[i].Args))*int64(unsafe.Sizeof(""))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sets.Remove(set)
	c.sets.Add(set, cachedTests{tests, size})
	for c.size += size; c.size > c.most; {
		c.sets.RemoveOldest()
	}
}
