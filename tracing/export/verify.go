package export

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// maxLine holds the largest job with the largest result.
const maxLine = 1 << 30

// Report is told what [Verify] finds. An error ends the verification.
type Report interface {
	// Trail is called for each job and each sandbox. The trail is not empty unless there is a finding.
	Trail(trail []audit.Entry, findings []audit.Finding) error
	// Session is called with findings about no trail that is there: a job or a line that is missing.
	Session(findings []audit.Finding) error
}

// Verify checks a file against keys, or if there are none against the file's own. It holds one
// job or sandbox at a time. An error means that the file could not be checked.
func Verify(file io.Reader, keys []audit.Key, report Report) (*Header, error) {
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, maxLine)
	if !lines.Scan() {
		return nil, cmp.Or(lines.Err(), errors.New("it is empty"))
	}
	var first Line
	if err := json.Unmarshal(lines.Bytes(), &first); err != nil || first.Header == nil {
		return nil, errors.New("its first line is not the header of an export")
	} else if first.Header.Format > Format {
		return nil, fmt.Errorf("a later release made it (format %d, and this one reads %d)", first.Header.Format, Format)
	}
	v := &verifier{header: first.Header, keys: keys, report: report, last: 1}
	if keys == nil {
		v.keys = first.Header.Keys
	}
	return first.Header, v.checkFile(lines)
}

type verifier struct {
	header *Header
	keys   []audit.Key
	report Report

	signer     ed25519.PublicKey
	headerHash []byte
	last       int // the highest number of a line so far
	end        *End
	chain      audit.Chain
	sandbox    []audit.Entry // the parts so far of a long trail
}

// checkFile goes on from the header, which is the line that has been read.
func (v *verifier) checkFile(lines *bufio.Scanner) error {
	if findings := v.checkHeader(lines.Bytes()); findings != nil {
		return v.report.Session(findings) // and nothing else in it can be believed
	}
	for number := 2; lines.Scan(); number++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		if err := v.checkLine(number, lines.Bytes()); err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return err
	}
	if v.end == nil {
		return v.report.Session(aboutFile(audit.Removed, "it is cut short after line %d", v.last))
	}
	v.chain.Expect("the export", v.end.Latest)
	return v.report.Session(v.chain.Findings(v.end.PrunedBefore))
}

func aboutFile(kind audit.Kind, format string, args ...any) []audit.Finding {
	return []audit.Finding{{Kind: kind, Detail: fmt.Sprintf(format, args...)}}
}

func (v *verifier) checkHeader(data []byte) []audit.Finding {
	signer := v.header.Signer
	v.signer, _ = hex.DecodeString(signer.Key) // if it is malformed, no signature holds
	signed, holds := v.signed(data)
	if !holds {
		return aboutFile(audit.Changed, "its header does not match its signature")
	}
	v.headerHash = digest(signed)
	roles, kind := audit.RolesOf(v.keys, v.signer, signer.Node)
	if !roles[audit.Dispatcher] {
		return aboutFile(cmp.Or(kind, audit.Forbidden), "%q signed it with the key %s, which is no trusted dispatcher's", signer.Node, signer.Key)
	}
	return nil
}

// signed returns the part of a line that is signed, and whether the rest is its signature and nothing more.
func (v *verifier) signed(data []byte) ([]byte, bool) {
	at := bytes.LastIndex(data, []byte(signatureMember))
	if at < 0 || len(v.signer) != ed25519.PublicKeySize {
		return nil, false
	}
	encoded, closed := bytes.CutSuffix(data[at+len(signatureMember):], []byte(`"}`))
	signature, err := base64.StdEncoding.Strict().AppendDecode(nil, encoded)
	return data[:at], closed && err == nil && ed25519.Verify(v.signer, message(v.headerHash, data[:at]), signature)
}

func (v *verifier) checkLine(number int, data []byte) error {
	var line Line
	err := json.Unmarshal(data, &line)
	if _, holds := v.signed(data); !holds {
		return v.damaged(number, line)
	} else if err != nil {
		return fmt.Errorf("line %d: %w", number, err)
	}
	if line.Number <= v.last {
		if line.Job != nil {
			v.chain.Excuse(line.Job.ID)
		}
		return v.report.Session(aboutFile(audit.Reordered, "line %d was written as line %d, and is repeated or out of place", number, line.Number))
	}
	if line.Number > v.last+1 {
		if err := v.report.Session(aboutFile(audit.Removed, "it lacks what was written between lines %d and %d", v.last, line.Number)); err != nil {
			return err
		}
	}
	v.last = line.Number
	switch {
	case line.Job != nil:
		return v.checkJob(line.Job)
	case line.Sandbox != nil:
		return v.checkSandbox(line.Sandbox)
	default:
		v.end = line.End
		return nil
	}
}

// damaged reports a line whose signature does not hold, under the job that it claims to be.
func (v *verifier) damaged(number int, line Line) error {
	if line.Number == v.last+1 {
		v.last++
	}
	findings := aboutFile(audit.Changed, "line %d does not match its signature", number)
	if line.Job == nil {
		return v.report.Session(findings)
	}
	findings[0].Job = line.Job.ID
	v.chain.Excuse(line.Job.ID)
	return v.report.Trail(line.Job.Trail, findings)
}

func (v *verifier) checkJob(job *Job) error {
	findings := []audit.Finding{{Job: job.ID, Kind: audit.Unreadable, Detail: job.Unreadable}}
	if job.Unreadable == "" {
		findings = v.checkTrail(job.ID, job.Trail, job.PrunedBefore)
	}
	if len(findings) == 0 {
		findings = checkContents(job)
	}
	if len(findings) == 0 {
		v.chain.Add(job.Trail)
	} else {
		v.chain.Excuse(job.ID)
	}
	return v.report.Trail(job.Trail, findings)
}

func (v *verifier) checkSandbox(part *Sandbox) error {
	v.sandbox = append(v.sandbox, part.Trail...)
	if part.More {
		return nil
	}
	trail := v.sandbox
	v.sandbox = nil
	if part.Unreadable != "" {
		return v.report.Trail(trail, []audit.Finding{{Job: part.ID, Index: len(trail), Kind: audit.Unreadable, Detail: part.Unreadable}})
	}
	return v.report.Trail(trail, v.checkTrail(part.ID, trail, time.Time{}))
}

func (v *verifier) checkTrail(id string, trail []audit.Entry, prunedBefore time.Time) []audit.Finding {
	if len(trail) == 0 {
		return []audit.Finding{{Job: id, Kind: audit.Removed, Detail: "it has no events"}}
	}
	if findings := audit.Verify(trail, v.keys, prunedBefore); len(findings) > 0 {
		return findings
	}
	if first := trail[0]; first.Job != id || first.Session != v.header.Session || first.Tenant != v.header.Tenant {
		detail := fmt.Sprintf("the whole trail was signed for %q in session %q of tenant %q", first.Job, first.Session, first.Tenant)
		return []audit.Finding{{Job: id, Index: first.Index, Kind: audit.Foreign, Detail: detail}}
	}
	return nil
}

// checkContents compares a job's request and result with what its sound trail says of them.
func checkContents(job *Job) (findings []audit.Finding) {
	first, last := job.Trail[0], job.Trail[len(job.Trail)-1]
	if request, signed := job.Request, first.Request; request != nil && signed != nil {
		input := request.Input()
		if audit.Digest([]byte(request.Code)) != signed.Code || cmp.Or(signed.Stdin, audit.Digest(nil)) != audit.Digest(input) {
			findings = append(findings, audit.Finding{Job: job.ID, Kind: audit.Misreported, Detail: "its code or input is not what was submitted"})
		}
	}
	if job.Result != nil && (last.Outcome == nil || job.Result.Status != last.Outcome.Status) {
		findings = append(findings, audit.Finding{Job: job.ID, Index: last.Index, Kind: audit.Misreported, Detail: "its status is not the one that was signed"})
	}
	return findings
}
