package client

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// trickle gives out a few bytes at a time.
type trickle struct {
	io.Reader
	random *rand.Rand
}

func (t trickle) Read(p []byte) (int, error) {
	return t.Reader.Read(p[:min(len(p), 1+t.random.IntN(9))])
}

// randomStream spells events in any way that the standard allows. ends holds the
// length of text at which each is complete.
func randomStream(random *rand.Rand) (text string, events []string, ends []int) {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	line := func(content string) {
		ending := pick("\n", "\r", "\r\n")
		if content == "" && strings.HasSuffix(text, "\r") {
			ending = pick("\r", "\r\n") // a lone LF would only complete the ending before
		}
		text += content + ending
	}
	text = pick("", "\uFEFF")
	id := "before"
	for range random.IntN(6) {
		line(pick(": comment", "retry: 5", "unknown", "id: a\x00b", "Data: x", "", "event: unused\r\n\r\n:"))
		name := pick("", "stdout", "é")
		if name != "" {
			line("event:" + pick("", " ") + name)
		}
		if random.IntN(2) == 0 {
			id = pick("", "1-2", "a:b")
			line("id:" + pick("", " ") + id)
		}
		data := make([]string, 1+random.IntN(3))
		for i := range data {
			data[i] = pick("", " padded ", `{"a":"😀"}`, ": x", "\xff\x00", "\uFEFF")
			line("data: " + data[i])
		}
		events, ends = append(events, fmt.Sprintf("%s|%s|%s", name, id, strings.Join(data, "\n"))), append(ends, len(text)+1)
		line("")
	}
	return text, events, ends
}

func TestAStreamThatIsCutAnywhereGivesItsWholeEvents(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 1))
	for range 2000 {
		text, want, ends := randomStream(random)
		if random.IntN(2) == 0 {
			text = text[:random.IntN(len(text)+1)]
			whole, _ := slices.BinarySearch(ends, len(text)+1)
			want = want[:whole]
		}
		var got []string
		frames := newFrameReader(trickle{strings.NewReader(text), random}, 1<<10, "before")
		f, err := frames.next()
		for ; err == nil; f, err = frames.next() {
			got = append(got, fmt.Sprintf("%s|%s|%s", f.name, f.id, f.data))
		}
		if !errors.Is(err, io.EOF) || !slices.Equal(got, want) {
			t.Fatalf("%q gave %q and %v, want %q", text, got, err, want)
		}
	}
}

func TestAnEventIsBounded(t *testing.T) {
	for _, text := range []string{strings.Repeat("x", 101), strings.Repeat("data: 0123456789\n", 10)} {
		if _, err := newFrameReader(strings.NewReader(text), 100, "").next(); !errors.Is(err, errEventTooLarge) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
