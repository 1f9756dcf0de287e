package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// Decode reads one YAML document into a value. An unknown key is an error, and an error
// names its line.
func Decode(data []byte, into any) error {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(into); err != nil && !errors.Is(err, io.EOF) {
		return explain(err)
	}
	var extra yaml.Node
	if err := decoder.Decode(&extra); err == nil && extra.Content[0].Tag != "!!null" {
		return fmt.Errorf("line %d: a second document starts here, and only one is read", extra.Line)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return explain(err)
	}
	return nil
}

// Locate gives each [*jobs.FieldError] that err joins the line of its field in a document
// that [Decode] has read, and that is not empty.
func Locate(data []byte, err error) error {
	var found faults
	for _, field := range jobs.FieldErrors(err) {
		path := strings.FieldsFunc(field.Field, func(r rune) bool { return strings.ContainsRune(`.[]"`, r) })
		found = append(found, fault{path, field.Cause})
	}
	if len(found) == 0 {
		return err
	}
	return locate(data, found)
}
