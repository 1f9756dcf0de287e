package console

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// outputView is what a program printed and showed.
type outputView struct {
	Stdout, Stderr, Compiler excerpt
	Value                    *excerpt // of a cell
	Exception                *excerpt
	Displays                 []displayView
	DisplaysLeft             int
	Plots                    []fileView
}

// displayView is an image or else a text. Markup is shown as its source.
type displayView struct {
	URL, MediaType string
	excerpt
}

func outputOf(r *jobs.Result, most int) outputView {
	view := outputView{Stdout: excerptOf(r.Stdout, most), Stderr: excerptOf(r.Stderr, most)}
	if r.Compile != nil {
		view.Compiler = excerptOf(r.Compile.Stdout+r.Compile.Stderr, most)
	}
	if r.Value != nil {
		view.Value = new(excerptOf(*r.Value, most))
	}
	if e := r.Exception; e != nil {
		view.Exception = new(excerptOf(e.Name+": "+e.Message, most)) // standard error has the traceback
	}
	displays, left := head(r.Displays, maxPlots)
	for i, display := range displays {
		shown := displayView{MediaType: bestForm(display)}
		if isImage(shown.MediaType) {
			shown.URL = fmt.Sprint(jobURL(r.ID), "/displays/", i)
		} else {
			shown.excerpt = excerptOf(display[shown.MediaType], maxInputBytes)
		}
		if r.Value == nil || display[shown.MediaType] != *r.Value { // a table is both
			view.Displays = append(view.Displays, shown)
		}
	}
	view.DisplaysLeft = left
	for _, file := range r.Files {
		if isImage(file.MediaType) && len(view.Plots) < maxPlots {
			view.Plots = append(view.Plots, viewOfFile(r.ID, file))
		}
	}
	return view
}

// bestForm returns the media type in which a page shows a display.
func bestForm(display jobs.Display) string {
	forms := slices.Sorted(maps.Keys(display))
	for _, preferred := range slices.Concat(imageTypes, []string{"text/markdown", "text/plain"}, forms) {
		if slices.Contains(forms, preferred) {
			return preferred
		}
	}
	return ""
}

// display serves the image of one of a cell's displays.
func (v *visit) display() error {
	result, err := v.result()
	if err != nil {
		return err
	}
	n, err := strconv.Atoi(v.PathValue("n"))
	if err != nil || n < 0 || n >= len(result.Displays) {
		return errNoPage
	}
	file := &jobs.ResultFile{Path: fmt.Sprint("display-", n+1), MediaType: bestForm(result.Displays[n])}
	content := result.Displays[n][file.MediaType]
	if file.MediaType == svg {
		file.ContentBase64 = []byte(content)
	} else {
		file.ContentBase64, err = base64.StdEncoding.DecodeString(content)
	}
	if err != nil || !isImage(file.MediaType) {
		return errNoPage
	}
	return v.download(v.spool.JobFile(file))
}
