package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// output is where a batch writes its rows. What a file held stays until there is
// a row to replace it, so a batch that cannot start costs nothing.
type output struct {
	w     io.Writer
	file  *os.File // nil for standard output
	stale bool     // file still holds an earlier run's rows
}

// openOutput opens the named file, or stdout for "-". It refuses the file that in
// reads, under any name, and unless told to overwrite, one that holds anything.
func openOutput(name string, stdout io.Writer, in io.Reader, overwrite bool) (*output, error) {
	out := &output{w: stdout}
	if name != "-" {
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
		if err != nil {
			return nil, err
		}
		out.w, out.file = file, file
	}
	var err error
	switch target, source := regularFile(out.w), regularFile(in); {
	case target == nil:
	case source != nil && os.SameFile(source, target):
		err = errors.New("the results would go to the file of jobs; choose another with --out")
	case out.file == nil || target.Size() == 0:
	case overwrite:
		out.stale = true
	default:
		err = fmt.Errorf("%s already holds data; choose another --out, or give --overwrite", name)
	}
	if err != nil {
		return nil, errors.Join(err, out.close(false))
	}
	return out, nil
}

// regularFile describes a stream that is a regular file, and is nil for any other.
func regularFile(stream any) fs.FileInfo {
	if file, ok := stream.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return info
		}
	}
	return nil
}

func (o *output) isTerminal() bool {
	_, ok := terminal(o.w)
	return ok
}

// Write is not buffered: a row is there for others to read, and survives a crash
// of this process, as soon as it is known.
func (o *output) Write(p []byte) (int, error) {
	if err := o.dropStale(); err != nil {
		return 0, err
	}
	return o.w.Write(p)
}

func (o *output) dropStale() error {
	if !o.stale {
		return nil
	}
	o.stale = false
	return o.file.Truncate(0)
}

// close closes the file. A complete batch of no jobs leaves it empty.
func (o *output) close(complete bool) (err error) {
	if o.file == nil {
		return nil
	}
	if complete {
		err = o.dropStale()
	}
	return errors.Join(err, o.file.Close())
}
