package web

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// Charts are drawn on a square of this side, which the page stretches. Their labels are HTML, so they keep their size.
const side = 1000.0

// timeline is some equal steps of time.
type timeline struct {
	start time.Time
	step  time.Duration
	steps int
}

func (t timeline) at(step int) time.Time { return t.start.Add(time.Duration(step) * t.step) }

// Ticks are the times of the left edge, the middle and the right edge.
func (t timeline) Ticks() []time.Time {
	return []time.Time{t.start, t.start.Add(time.Duration(t.steps) * t.step / 2), t.at(t.steps)}
}

// chart is lines over time.
type chart struct {
	timeline
	Title, Headline string
	Lines           []line
	Levels          []string // the labels of the vertical axis, from the top
	Columns         []column
}

// line is one series. NaN is a gap.
type line struct {
	Name, Class string
	Filled      bool
	Path, Area  string
	values      []float64
}

// column is the strip of a chart that tells one step's values.
type column struct {
	X, Width float64
	Time     time.Time
	Tip      string
}

func newChart(title, headline string, when timeline, format func(float64) string, lines ...line) chart {
	top := roundUp(highest(lines...))
	c := chart{timeline: when, Title: title, Headline: headline, Levels: []string{format(top), format(top / 2), "0"}}
	for _, l := range lines {
		c.Lines = append(c.Lines, l.drawn(top))
	}
	for step := range when.steps {
		var tips []string
		for _, l := range lines {
			if !math.IsNaN(l.values[step]) {
				tips = append(tips, l.Name+" "+format(l.values[step]))
			}
		}
		if tips != nil {
			width := side / float64(when.steps)
			c.Columns = append(c.Columns, column{X: width * float64(step), Width: width, Time: when.at(step), Tip: strings.Join(tips, " · ")})
		}
	}
	return c
}

func highest(lines ...line) (top float64) {
	for _, l := range lines {
		for _, value := range l.values {
			if value > top {
				top = value
			}
		}
	}
	return top
}

// roundUp returns a number that is not below value, and whose half is round too.
func roundUp(value float64) float64 {
	if value == 0 {
		return 1
	}
	unit := math.Pow(10, math.Floor(math.Log10(value)))
	for _, multiple := range []float64{1, 1.2, 1.6, 2, 3, 4, 5, 6, 8} {
		if multiple*unit >= value {
			return multiple * unit
		}
	}
	return 10 * unit
}

// drawn runs through the middle of each step, and level to the edges of a run, so that a lone value shows.
func (l line) drawn(top float64) line {
	var path, area, run strings.Builder
	width, left := side/float64(len(l.values)), 0.0
	for i, value := range l.values {
		if math.IsNaN(value) {
			continue
		}
		x, y := width*float64(i), side*(1-value/top)
		if run.Len() == 0 {
			left = x
			fmt.Fprintf(&run, "M%.0f %.0f", x, y)
		}
		fmt.Fprintf(&run, "L%.0f %.0f", x+width/2, y)
		if i+1 == len(l.values) || math.IsNaN(l.values[i+1]) {
			fmt.Fprintf(&path, "%sH%.0f", &run, x+width)
			fmt.Fprintf(&area, "%sH%.0fV%.0fH%.0fZ", &run, x+width, side, left)
			run.Reset()
		}
	}
	if l.Path = path.String(); l.Filled {
		l.Area = area.String()
	}
	return l
}

// sparkline draws lines to one scale, without labels.
func sparkline(lines ...line) []line {
	top := max(highest(lines...)*1.05, math.SmallestNonzeroFloat64)
	for i := range lines {
		lines[i] = lines[i].drawn(top)
	}
	return lines
}
