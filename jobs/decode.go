package jobs

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Decode parses one job from JSON, which may start with a byte order mark.
// Nothing is guessed at or dropped: an unknown or repeated field, and text that
// is not UTF-8, are errors. So is a job without code, though the code may be
// empty. Each error is a [*FieldError].
func Decode(data []byte) (*Job, error) {
	var sent struct {
		Job
		Code *string `json:"code"`
	}
	if err := Unmarshal(data, &sent); err != nil {
		return nil, err
	}
	if sent.Code != nil {
		sent.Job.Code = *sent.Code
	} else if !sent.Wake {
		return nil, Invalid("code", "is required")
	}
	return &sent.Job, nil
}

// Unmarshal is [Decode] for a document that holds parts of a job.
func Unmarshal(data []byte, document any) error {
	return unmarshal(data, document, strictly, func(field string) bool { return !keptAsJSON.MatchString(field) })
}

// keptAsJSON matches the fields that are never decoded, and all within them.
var keptAsJSON = regexp.MustCompile(`^tests\[\d+\]\.(arguments|returns)\b`)

// UnmarshalLoosely is [Unmarshal] for another program's format. It passes over
// unknown fields, and replaces text that is not UTF-8. lists names the document's
// fields that are arrays or objects.
func UnmarshalLoosely(data []byte, document any, lists ...string) error {
	loosely := json.JoinOptions(strictly, json.RejectUnknownMembers(false), jsontext.AllowInvalidUTF8(true))
	return unmarshal(data, document, loosely, func(field string) bool { return slices.Contains(lists, field) })
}

func unmarshal(data []byte, document any, options json.Options, decoded func(field string) bool) error {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if len(bytes.TrimSpace(data)) == 0 {
		return Invalid("", "the job is empty: send a JSON object with at least \"code\"")
	}
	if err := checkCounts(data, options, decoded); err != nil {
		return err
	}
	if err := json.Unmarshal(data, document, options); err != nil {
		return explain(err)
	}
	return nil
}

// checkCounts refuses a list or an object that is longer than any field allows,
// before it is decoded: three bytes of JSON can become a hundred in memory.
func checkCounts(data []byte, options json.Options, decoded func(field string) bool) error {
	const most = max(MaxFiles, MaxArgs, maxEnv, MaxLabels, MaxTests)
	if bytes.Count(data, []byte(",")) < most {
		return nil
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), options)
	for {
		if _, err := decoder.ReadToken(); err != nil {
			return nil //nolint:nilerr // the end, or an error that decoding will explain
		}
		kind, items := decoder.StackIndex(decoder.StackDepth())
		if kind == '{' {
			items /= 2 // names count too
		}
		if items != most+1 {
			continue
		}
		if field := fieldName(decoder.StackPointer().Parent()); decoded(field) {
			return Invalid(field, "has more than %d items", most)
		}
	}
}

var strictly = json.JoinOptions(json.RejectUnknownMembers(true), json.WithUnmarshalers(json.JoinUnmarshalers(
	json.UnmarshalFunc(wholeNumber[int]), json.UnmarshalFunc(wholeNumber[int64]),
)))

// wholeNumber also takes 2000.0 and 2e3, which is how programs that have only
// floating point write them.
func wholeNumber[T int | int64](text []byte, n *T) error {
	if string(text) == "null" {
		return nil
	}
	number, err := strconv.ParseFloat(string(text), 64)
	*n = T(number)
	if err != nil || float64(*n) != number {
		return strconv.ErrSyntax
	}
	return nil
}

// explain restates a decoding error in the terms of the job's author.
func explain(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		field := fieldName(syntax.JSONPointer)
		switch {
		case errors.Is(err, jsontext.ErrDuplicateName):
			return Invalid(field, "is given twice")
		case errors.Is(err, io.ErrUnexpectedEOF):
			return Invalid(field, "invalid JSON: it ends too early, at byte %d", syntax.ByteOffset)
		default:
			return Invalid(field, "invalid JSON at byte %d: %s", syntax.ByteOffset, clip(syntax.Err.Error()))
		}
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return Invalid("", "invalid JSON: %v", err)
	}
	field := fieldName(semantic.JSONPointer)
	switch {
	case errors.Is(err, json.ErrUnknownName):
		return Invalid(field, "unknown field")
	case field == "":
		return Invalid("", "a job must be a JSON object")
	default:
		return Invalid(field, "must be %s", describe(semantic.GoType))
	}
}

// fieldName turns /files/2/path into files[2].path.
func fieldName(pointer jsontext.Pointer) string {
	var name strings.Builder
	for token := range pointer.Tokens() {
		if _, err := strconv.ParseUint(token, 10, 32); err == nil {
			name.WriteString("[" + token + "]")
			continue
		}
		if name.Len() > 0 {
			name.WriteByte('.')
		}
		name.WriteString(token)
	}
	return clip(name.String())
}

func describe(t reflect.Type) string {
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch t {
	case nil:
		return "of another type"
	case reflect.TypeFor[time.Time]():
		return "an RFC 3339 time, such as 2030-01-02T15:04:05Z"
	case reflect.TypeFor[[]byte]():
		return "a string in standard base64, with padding"
	}
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int64:
		return "a whole number"
	case reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "an array"
	default:
		return "an object"
	}
}

// clip keeps an error short when it quotes the submitter's text.
func clip(text string) string {
	const most = 120
	if len(text) <= most {
		return text
	}
	return string(WholeCharacters([]byte(text[:most]))) + "…"
}
