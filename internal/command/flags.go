package command

import (
	"fmt"
	"log/slog"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"
)

// SizeVar defines a flag for a number of bytes, written as 512MiB or 2g.
func SizeVar(flags *pflag.FlagSet, bytes *int64, name string, value int64, usage string) {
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
	bytes, err := units.RAMInBytes(text)
	if err != nil {
		return fmt.Errorf("%w: write it like 512MiB", err)
	}
	*s = size(bytes)
	return nil
}

// LogLevelVar defines --log-level.
func LogLevelVar(flags *pflag.FlagSet, level *slog.Level) {
	flags.TextVar(level, "log-level", slog.LevelInfo, "least `level` to log: debug, info, warn or error")
}
