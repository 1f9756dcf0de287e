// Package assets is the Python and JavaScript that the executor puts into sandboxes.
package assets

import _ "embed"

var (
	// PlotHook is a sitecustomize module that saves the figures that matplotlib shows.
	//go:embed plots.py
	PlotHook []byte

	// PythonStarter runs a source from outside the workspace as if it lay in it.
	//go:embed start.py
	PythonStarter []byte

	// NodeStarter removes a source from the workspace once Node has read it.
	//go:embed start.js
	NodeStarter []byte

	// PythonCaller defines main, which calls a job's function.
	//go:embed call.py
	PythonCaller string

	// NodeCaller is PythonCaller for JavaScript.
	//go:embed call.js
	NodeCaller string

	// PythonCells defines main, which runs the cells of a live sandbox.
	//go:embed cells.py
	PythonCells string

	// NodeCells is PythonCells for JavaScript.
	//go:embed cells.js
	NodeCells string

	// ProbeStarter turns a Python job into the doctor's probe.
	//go:embed probe_starter.py
	ProbeStarter string

	// PyodideRunner starts Pyodide in Node, and waits for a job.
	//go:embed pyodide.js
	PyodideRunner string

	// PyodidePrelude is what runs in Pyodide before the job.
	//go:embed pyodide_prelude.py
	PyodidePrelude string
)
