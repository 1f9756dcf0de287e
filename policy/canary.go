package policy

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"maps"
	"regexp"
	"slices"

	"github.com/mayfly-fleet/mayfly/jobs"
)

const maxCanaries = 1000

var (
	canaryName    = regexp.MustCompile(`^[\w-]{1,64}$`)
	canarySecret  = regexp.MustCompile(`^[\w-]{16,128}$`)
	percentEscape = regexp.MustCompile(`%[[:xdigit:]]{2}`)
)

// Canaries are secrets, by name, that are planted to see where they turn up.
type Canaries map[string]string

// Sighting is a canary in some data.
type Sighting struct{ Canary, Form string }

func (c Canaries) validate() error {
	if len(c) > maxCanaries {
		return jobs.Invalid("canaries", "there are %d; the most is %d", len(c), maxCanaries)
	}
	for name, secret := range c {
		if !canaryName.MatchString(name) || !canarySecret.MatchString(secret) {
			return jobs.Invalid("canaries", "%.64q: a name has up to 64 letters, digits, _ and -, and a secret from 16 to 128", name)
		}
	}
	return nil
}

// Find returns the canaries that data holds: plain, in hex or in base64, each of which
// may be URL-encoded, in another case, or broken up by white space and dots.
func (c Canaries) Find(data []byte) (found []Sighting) {
	plain := squeezedVariants(data)
	unescaped := squeezedVariants(percentEscape.ReplaceAllFunc(data, func(match []byte) []byte {
		decoded, _ := hex.AppendDecode(nil, match[1:])
		return decoded
	}))
	for _, name := range slices.Sorted(maps.Keys(c)) {
		for _, s := range encodings(c[name]) {
			if needle := squeeze([]byte(s.text)); bytes.Contains(plain, needle) {
				found = append(found, Sighting{name, s.form})
				break
			} else if bytes.Contains(unescaped, needle) {
				found = append(found, Sighting{name, s.form + ", URL-encoded"})
				break
			}
		}
	}
	return found
}

type encodedSecret struct{ form, text string }

func encodings(secret string) []encodedSecret {
	all := []encodedSecret{{"plain", secret}, {"hex", hex.EncodeToString([]byte(secret))}}
	// Within a longer text, base64's groups of three bytes can start anywhere. The groups
	// that lie wholly in the secret do not depend on its neighbours.
	for skip := range 3 {
		groups := []byte(secret[skip:][:(len(secret)-skip)/3*3])
		all = append(all, encodedSecret{"base64", base64.StdEncoding.EncodeToString(groups)}, encodedSecret{"base64", base64.URLEncoding.EncodeToString(groups)})
	}
	return all
}

// squeezedVariants returns data squeezed, and then again without each \n. JSON wraps base64 with
// those, but the n can also be a canary's.
func squeezedVariants(data []byte) []byte {
	return slices.Concat(squeeze(data), []byte{0}, squeeze(bytes.ReplaceAll(data, []byte(`\n`), nil)))
}

// squeeze returns data with its ASCII letters in lower case, and without white space and dots.
func squeeze(data []byte) []byte {
	squeezed := make([]byte, 0, len(data))
	for _, b := range data {
		switch {
		case b == ' ', b == '\t', b == '\r', b == '\n', b == '.':
		case 'A' <= b && b <= 'Z':
			squeezed = append(squeezed, b-'A'+'a')
		default:
			squeezed = append(squeezed, b)
		}
	}
	return squeezed
}
