package policy

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// JSON is the text of a JSON value. In a document, be it JSON or YAML, it is written as
// that value. Members keep their order, and numbers their digits.
type JSON string

func (j JSON) validate(field string) error {
	if j != "" && !jsontext.Value(j).IsValid() {
		return jobs.Invalid(field, "is not valid JSON")
	}
	return nil
}

// MarshalJSON implements [json.Marshaler].
func (j JSON) MarshalJSON() ([]byte, error) { return []byte(j), nil }

// UnmarshalJSON implements [json.Unmarshaler].
func (j *JSON) UnmarshalJSON(data []byte) error {
	value := jsontext.Value(data).Clone()
	err := value.Compact()
	*j = JSON(value)
	return err
}

// UnmarshalYAML implements [yaml.Unmarshaler].
func (j *JSON) UnmarshalYAML(node *yaml.Node) error {
	// The library refuses repeated keys, and aliases that loop or grow without bound.
	if err := node.Decode(new(any)); err != nil {
		return err
	}
	var text bytes.Buffer
	if err := writeNode(jsontext.NewEncoder(&text), node); err != nil {
		return &yaml.TypeError{Errors: []string{fmt.Sprintf("line %d: this cannot be sent as JSON: %v", node.Line, err)}}
	}
	*j = JSON(bytes.TrimSpace(text.Bytes()))
	return nil
}

func writeNode(out *jsontext.Encoder, node *yaml.Node) error {
	if out.OutputOffset() > MaxFixturesBytes {
		return fmt.Errorf("it is over %d bytes", MaxFixturesBytes)
	}
	begin, end := jsontext.BeginArray, jsontext.EndArray
	switch node.Kind {
	case yaml.AliasNode:
		return writeNode(out, node.Alias)
	case yaml.ScalarNode:
		return writeScalar(out, node)
	case yaml.MappingNode:
		begin, end = jsontext.BeginObject, jsontext.EndObject
	}
	if err := out.WriteToken(begin); err != nil {
		return err
	}
	for i, child := range node.Content {
		if child.ShortTag() == "!!merge" {
			return errors.New("<< does not merge here")
		}
		if node.Kind == yaml.MappingNode && i%2 == 0 && child.Kind == yaml.ScalarNode {
			child = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: child.Value}
		}
		if err := writeNode(out, child); err != nil {
			return err
		}
	}
	return out.WriteToken(end)
}

func writeScalar(out *jsontext.Encoder, node *yaml.Node) error {
	switch node.ShortTag() {
	case "!!int", "!!float", "!!bool", "!!null":
		if written := jsontext.Value(node.Value); written.IsValid() {
			return out.WriteValue(written)
		}
		var value any // in a spelling that only YAML has, such as 0x10
		if err := node.Decode(&value); err != nil {
			return err
		}
		return json.MarshalEncode(out, value)
	default:
		return out.WriteToken(jsontext.String(node.Value))
	}
}
