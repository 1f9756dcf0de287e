package bench

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
)

// maxProblemBytes bounds a file of problems, before and after it is unpacked.
const maxProblemBytes = 16 << 20

// program is a piece of work and the output that proves it was done.
type program struct{ code, want string }

// workload returns the nth program of a scenario. Each prints something different,
// so that no cache can answer.
type workload func(n int) program

func oneLinePython(n int) program {
	return program{code: fmt.Sprintf("print(%d * 7)", n), want: fmt.Sprintln(n * 7)}
}

func numpyPython(n int) program {
	return program{code: fmt.Sprintf("import numpy\nprint(numpy.full(7, %d).sum())", n), want: fmt.Sprintln(n * 7)}
}

func oneLineBash(n int) program {
	return program{code: fmt.Sprintf("echo $((%d * 7))", n), want: fmt.Sprintln(n * 7)}
}

// cycle goes round Python programs that print nothing, and makes each print last.
func cycle(silent []string) workload {
	return func(n int) program {
		p := oneLinePython(n)
		p.code = silent[n%len(silent)] + "\n" + p.code
		return p
	}
}

// readHumanEval returns each problem's reference solution with its test.
func readHumanEval(path string) (programs []string, err error) {
	problems, err := readLines[struct {
		sample
		Solution string `json:"canonical_solution"`
	}](path)
	for i, p := range problems {
		if p.Solution == "" || p.Test == "" || p.Entry == "" {
			return nil, fmt.Errorf("problem %d lacks canonical_solution, test or entry_point", i+1)
		}
		p.Completion = p.Solution
		programs = append(programs, p.python())
	}
	return programs, err
}

// readLines reads a file of JSON records, which must have one.
func readLines[T any](path string) (records []T, err error) {
	data, err := readUnpacked(path)
	if err != nil {
		return nil, err
	}
	for decoder := json.NewDecoder(bytes.NewReader(data)); ; {
		var record T
		switch err := decoder.Decode(&record); {
		case errors.Is(err, io.EOF) && len(records) == 0:
			return nil, errors.New("it holds no problem")
		case errors.Is(err, io.EOF):
			return records, nil
		case err != nil:
			return nil, fmt.Errorf("problem %d: %w", len(records)+1, err)
		}
		records = append(records, record)
	}
}

// readUnpacked reads a file that may be gzipped.
func readUnpacked(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := readBounded(file)
	if err != nil || !bytes.HasPrefix(data, []byte("\x1f\x8b")) {
		return data, err
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return readBounded(unpacked)
}

func readBounded(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxProblemBytes+1))
	if len(data) > maxProblemBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxProblemBytes>>20)
	}
	return data, err
}
