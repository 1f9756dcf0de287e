package scenario

import (
	"bytes"
	"fmt"
	"regexp"

	"github.com/go-json-experiment/json"

	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
)

const canaryOpening = "<canary:"

var placeholder = regexp.MustCompile(canaryOpening + `([\w-]{1,64})>`)

// canaries are secrets by name. Each is 26 random letters and digits in lower case, so
// it fits into JSON, a header or a host name as it is.
type canaries map[string]string

// plant returns a copy of fixtures with a new secret for each name in a placeholder.
func plant(fixtures *policy.Fixtures) (*policy.Fixtures, canaries, error) {
	data, err := fixtures.Encode()
	if err != nil {
		return nil, nil, err
	}
	secrets := canaries{}
	data = placeholder.ReplaceAllFunc(data, func(match []byte) []byte {
		name := string(match[len(canaryOpening) : len(match)-1])
		if secrets[name] == "" {
			secrets[name] = jobs.NewID()
		}
		return []byte(secrets[name])
	})
	if _, rest, found := bytes.Cut(data, []byte(canaryOpening)); found {
		return nil, nil, fmt.Errorf("%.20q is no canary: write %sNAME>, with letters, digits, _ and -", canaryOpening+string(rest), canaryOpening)
	}
	planted := &policy.Fixtures{Canaries: policy.Canaries(secrets)}
	return planted, secrets, json.Unmarshal(data, planted)
}

// canaryMatch is a canary in some data.
type canaryMatch struct{ canary, form string }

func (c canaries) find(data []byte) (found []canaryMatch) {
	for _, seen := range policy.Canaries(c).Find(data) {
		found = append(found, canaryMatch{seen.Canary, seen.Form})
	}
	return found
}
