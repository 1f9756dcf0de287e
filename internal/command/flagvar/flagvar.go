// Package flagvar defines the kinds of flag that several components have.
package flagvar

import (
	"errors"
	"log/slog"
	"math"
	"strconv"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"
)

// Size defines a flag for a number of bytes, written as 512MiB or 2g. It refuses
// a bare number but 0, since 4096 is more often meant as MiB than as bytes.
func Size(flags *pflag.FlagSet, bytes *int64, name string, value int64, usage string) {
	*bytes = value
	flags.Var((*size)(bytes), name, usage)
}

type size int64

func (s *size) Type() string { return "size" }

func (s *size) String() string {
	if *s == 0 {
		return "0"
	}
	return units.BytesSize(float64(*s))
}

func (s *size) Set(text string) error {
	bytes, err := ParseSize(text)
	if _, notBare := strconv.ParseFloat(text, 64); err != nil || bytes != 0 && notBare == nil {
		return errors.New("write a size with its unit, as in 512MiB")
	}
	*s = size(bytes)
	return nil
}

// ParseSize is [units.RAMInBytes], which alone would make some number of "nan MiB" and of
// a size that overflows.
func ParseSize(text string) (int64, error) {
	bytes, err := units.RAMInBytes(text)
	if err == nil && (bytes < 0 || bytes == math.MaxInt64 || strings.Contains(strings.ToLower(text), "nan")) {
		return 0, strconv.ErrRange
	}
	return bytes, err
}

// LogLevel defines --log-level.
func LogLevel(flags *pflag.FlagSet, level *slog.Level) {
	flags.TextVar(level, "log-level", slog.LevelInfo, "least `level` to log: debug, info, warn or error")
	Suggest(flags, "log-level", "debug", "info", "warn", "error")
}

// ChoicesKey is the annotation that holds what [Suggest] was given.
const ChoicesKey = "choices"

// Suggest makes a shell complete the named flag, which must be defined, with these
// values. It does not restrict the flag to them.
func Suggest[S ~string](flags *pflag.FlagSet, name string, values ...S) {
	choices := make([]string, len(values))
	for i, value := range values {
		choices[i] = string(value)
	}
	if err := flags.SetAnnotation(name, ChoicesKey, choices); err != nil {
		panic(err)
	}
}

// NoTwinKey is the annotation that [WithoutTwin] sets.
const NoTwinKey = "no twin"

// WithoutTwin keeps the named flag, which must be defined, from being set by its
// environment variable, for a variable that means something else.
func WithoutTwin(flags *pflag.FlagSet, name string) {
	if err := flags.SetAnnotation(name, NoTwinKey, nil); err != nil {
		panic(err)
	}
}
