package batch

import (
	"bufio"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// maxCaseText bounds each text of a case: CI services refuse large reports.
const maxCaseText = 16 << 10

// junit writes a report. The counts come first in it, so the cases wait in a
// temporary file. encoding/xml replaces whatever XML cannot hold.
type junit struct {
	suite  string
	report *os.File
	spool  *os.File
	cases  *bufio.Writer

	tests, failures, errors int
}

type xmlCase struct {
	XMLName xml.Name  `xml:"testcase"`
	Class   string    `xml:"classname,attr"`
	Name    string    `xml:"name,attr"`
	Time    string    `xml:"time,attr"`
	Failure *xmlFault `xml:"failure"`
	Error   *xmlFault `xml:"error"`
	Stdout  string    `xml:"system-out,omitempty"`
	Stderr  string    `xml:"system-err,omitempty"`
}

type xmlFault struct {
	Type    jobs.Status `xml:"type,attr"`
	Message string      `xml:"message,attr"`
}

// openJUnit finds out now whether the report can be written, and leaves what the
// file holds until it is.
func openJUnit(name, suite string) (*junit, error) {
	report, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return nil, fmt.Errorf("--junit: %w", err)
	}
	spool, err := os.CreateTemp("", "mayfly-junit-")
	if err != nil {
		return nil, errors.Join(fmt.Errorf("--junit: %w", err), report.Close())
	}
	j := &junit{suite: suite, report: report, spool: spool, cases: bufio.NewWriter(spool)}
	if err := os.Remove(spool.Name()); err != nil { // so that a crash leaves nothing
		return nil, errors.Join(err, j.close())
	}
	return j, nil
}

// add records a verdict that is no pass as a failure, and any other status as an error.
func (j *junit) add(row Row, c Case) error {
	element := xmlCase{Class: clip(c.Class), Name: clip(c.Name), Time: seconds(c.Time)}
	j.tests++
	if !row.Passed {
		fault := &xmlFault{row.Status, clip(cmp.Or(c.Message, string(row.Status)))}
		element.Stdout, element.Stderr = clip(c.Stdout), clip(c.Stderr)
		if row.Status.Verdict() {
			element.Failure, j.failures = fault, j.failures+1
		} else {
			element.Error, j.errors = fault, j.errors+1
		}
	}
	data, err := xml.Marshal(element)
	if err == nil {
		_, err = fmt.Fprintf(j.cases, "    %s\n", data)
	}
	return err
}

// write writes the report. A run that stopped gains an error, so that a part of it
// cannot pass for the whole.
func (j *junit) write(sum Summary, stopped error) error {
	if stopped != nil {
		if err := j.add(Row{Status: Unfinished}, Case{Class: j.suite, Name: "the whole run", Message: stopped.Error()}); err != nil {
			return err
		}
	}
	if err := j.cases.Flush(); err != nil {
		return err
	}
	if info, err := j.report.Stat(); err == nil && info.Mode().IsRegular() {
		if err := j.report.Truncate(0); err != nil {
			return err
		}
	}
	w := bufio.NewWriter(j.report) // Flush returns the first error of any write
	counts := fmt.Sprintf(`tests="%d" failures="%d" errors="%d" time="%s"`, j.tests, j.failures, j.errors, seconds(sum.Elapsed))
	fmt.Fprintf(w, "%s<testsuites %s>\n  <testsuite name=\"", xml.Header, counts)
	xml.Escape(w, []byte(j.suite))
	fmt.Fprintf(w, "\" %s>\n", counts)
	if _, err := io.Copy(w, io.NewSectionReader(j.spool, 0, 1<<62)); err != nil {
		return err
	}
	fmt.Fprint(w, "  </testsuite>\n</testsuites>\n")
	return w.Flush()
}

func (j *junit) close() error { return errors.Join(j.spool.Close(), j.report.Close()) }

func seconds(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()) }

// clip keeps both ends of a long text, since a traceback ends with its cause.
func clip(text string) string {
	if len(text) <= maxCaseText {
		return text
	}
	return fmt.Sprintf("%s\n[%d bytes left out]\n%s", text[:maxCaseText/2], len(text)-maxCaseText, text[len(text)-maxCaseText/2:])
}
