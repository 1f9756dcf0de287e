package livewire

// An interpreter reads its own source from descriptor 5, and then a line of JSON from
// descriptor 3 for each cell: {"code", "args", "env", "cwd"}. Its env has the variables to
// set, and null for those to remove, and it moves only if cwd is not the last cell's. A line that says
// "interrupt" comes with each SIGINT. It answers on descriptor 4, in lines of a word and JSON.
const (
	ReplyStarted   = "started"   // it can now be interrupted
	ReplyDisplay   = "display"   // a jobs.Display
	ReplyValue     = "value"     // a string
	ReplyException = "exception" // a jobs.Exception
	ReplyDone      = "done"      // an exit code, once the cell's output is written
	// ReplyOmitted is the agent's, with the size of a display for which there was no room.
	ReplyOmitted = "omitted"
)

// MaxTextReply bounds the line of a value or an exception, whose bytes JSON can make six times as many.
const MaxTextReply = 2 << 20

// Cell makes a [Run] give code to an interpreter, which Args start if it does not run. The agent
// passes the cell's displays, value and exception on as Report messages, which hold those lines.
type Cell struct {
	// Interpreter names it among those of the step's user.
	Interpreter string
	Source      string
	Code        string
	Args        []string
	// Own names the job's own variables, which are set even if an earlier cell has changed them.
	Own          []string
	DisplayBytes int64 // of the lines of all displays
}

// CellExit is what an [Exit] says of a cell.
type CellExit struct {
	// Waiting says that it never ran, since an earlier one still did.
	Waiting bool `json:",omitempty"`
	// Ended says that its interpreter ended under it, as the exit says.
	Ended bool `json:",omitempty"`
	// Restarted says that its interpreter took the place of one that had ended.
	Restarted bool `json:",omitempty"`
}
