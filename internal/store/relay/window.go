package relay

import (
	"context"
	"sync"
)

// window holds up to windowSize bytes of one direction of a stream. Both of its operations name
// an offset in the stream, so repeating one changes nothing.
type window struct {
	mu      sync.Mutex
	start   uint64 // the offset of data
	data    []byte // never changed in place, so that peek can return it
	closed  bool
	changed chan struct{} // nil unless somebody waits
}

// put adds what fits of p, which belongs at offset, and returns the offset that is due next.
// It waits for room until ctx ends.
func (w *window) put(ctx context.Context, offset uint64, p []byte) uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.await(ctx, func() bool { return len(w.data) < windowSize })
	if end := w.end(); !w.closed && offset <= end && end < offset+uint64(len(p)) {
		p = p[end-offset:]
		w.data = append(w.data, p[:min(len(p), windowSize-len(w.data))]...)
		w.wake()
	}
	return w.end()
}

// peek lets go of what precedes offset, and returns the rest and whether it is the last.
// It waits for either until ctx ends.
func (w *window) peek(ctx context.Context, offset uint64) (data []byte, last bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.start < offset && offset <= w.end() {
		w.data, w.start = w.data[offset-w.start:], offset
		w.wake()
	}
	w.await(ctx, func() bool { return len(w.data) > 0 })
	if offset != w.start { // a repeat that a later request has overtaken
		return nil, false
	}
	return w.data, w.closed
}

// close says that nothing more will be put.
func (w *window) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.wake()
}

func (w *window) end() uint64 { return w.start + uint64(len(w.data)) }

// await gives up the lock until ready holds, the window is closed or ctx ends.
func (w *window) await(ctx context.Context, ready func() bool) {
	for !ready() && !w.closed && ctx.Err() == nil {
		if w.changed == nil {
			w.changed = make(chan struct{})
		}
		changed := w.changed
		w.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		w.mu.Lock()
	}
}

func (w *window) wake() {
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}
