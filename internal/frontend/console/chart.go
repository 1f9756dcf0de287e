package console

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/mayfly-fleet/mayfly/api"
)

// chart is drawn in a box of 100 by 100, which the page stretches. Its labels are not
// part of the SVG, so they keep their size.
type chart struct {
	Title, Unit string
	Top, Middle string // of the scale, which starts at zero
	Start, End  string
	Lines       []line
	Columns     []column
}

type line struct {
	Name, Class  string
	Stroke, Fill string // SVG paths
	Peak         string
}

// column is the strip that shows one step's figures when it is pointed at.
type column struct {
	X, Width float64
	Figures  string
}

// series takes one value from each period that has one.
type series struct {
	name, class string
	value       func(api.Period) (float64, bool)
}

// draw needs at least two steps.
func draw(title, unit string, steps []api.Period, format func(float64) string, all ...series) chart {
	clock := func(t time.Time) string { return t.UTC().Format(time.TimeOnly) }
	c := chart{Title: title, Unit: unit, Start: clock(steps[0].Start), End: clock(steps[len(steps)-1].End) + " UTC"}
	if steps[len(steps)-1].End.Sub(steps[0].Start) > 12*time.Hour {
		c.Start = steps[0].Start.UTC().Format("Jan 2 15:04")
	}
	peaks, top, width := make([]float64, len(all)), 0.0, 100/float64(len(steps)-1)
	for i, step := range steps {
		figures := []string{clock(step.Start)}
		for j, s := range all {
			if value, known := s.value(step); known {
				peaks[j], top = max(peaks[j], value), max(top, value)
				figures = append(figures, s.name+" "+format(value))
			}
		}
		c.Columns = append(c.Columns, column{math.Round((float64(i)-0.5)*width*100) / 100, math.Round(width*100) / 100, strings.Join(figures, ", ")})
	}
	top = roundUp(top)
	c.Top, c.Middle = format(top), format(top/2)
	for j, s := range all {
		stroke, fill := s.trace(steps, width, top)
		c.Lines = append(c.Lines, line{s.name, s.class, stroke, fill, format(peaks[j])})
	}
	return c
}

// trace returns the path of a series and that of the area under it. Both break where
// there is no value, and a value on its own is a dot.
func (s series) trace(steps []api.Period, width, top float64) (stroke, fill string) {
	var strokes, fills strings.Builder
	drawing := false
	for i, step := range steps {
		value, known := s.value(step)
		x, y := float64(i)*width, 100-100*value/top
		if known && !drawing {
			fmt.Fprintf(&strokes, "M%.1f %.1f", x, y)
			fmt.Fprintf(&fills, "V100ZM%.1f 100", x)
		}
		drawing = known
		if known {
			point := fmt.Sprintf("L%.1f %.1f", x, y)
			strokes.WriteString(point)
			fills.WriteString(point)
		}
	}
	return strokes.String(), "M0 100" + fills.String() + "V100Z"
}

// roundUp returns the top of a scale that holds peak: at least 2, with a round half.
func roundUp(peak float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, digit := range []float64{2, 4, 6, 10} {
			if digit*power >= peak {
				return digit * power
			}
		}
	}
}
