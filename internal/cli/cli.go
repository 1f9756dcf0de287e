// Package cli holds the commands of the mayfly program.
package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// New returns the root command.
func New() *cobra.Command {
	root := &cobra.Command{
		Use:   "mayfly",
		Short: "Run untrusted programs, each in a sandbox that serves one job",
		Long: `Mayfly runs untrusted programs, each in a sandbox that serves one job.

Commands use the server that --server names, or else start a private fleet that
lasts as long as they do. Every flag has a twin in the environment, such as
MAYFLY_SERVER for --server.`,
		Example: `  mayfly run hello.py
  mayfly batch jobs.jsonl --out results.jsonl
  mayfly serve`,
	}
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Run code:", []*cobra.Command{newRun(), newBatch(), newEval(), newCompare()}},
		{"Work with agents:", []*cobra.Command{newSandbox(), newMCP(), newWorkspace(), newTest()}},
		{"Review jobs:", []*cobra.Command{newJobs(), newCancel(), newApprove(), newReject(), newAudit(), newReplay()}},
		{"Operate a fleet:", []*cobra.Command{newServe(), newWorkers(), newDoctor(), newBench()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.SetUsageTemplate(usageTemplate(root))
	return root
}

// fleetAnnotation is the annotation of a flag that only sets up a private fleet.
const fleetAnnotation = "private fleet"

func init() { cobra.AddTemplateFunc("flagUsages", flagUsages) }

// usageTemplate is cobra's own, with [flagUsages] for the list of flags.
func usageTemplate(root *cobra.Command) string {
	return strings.Replace(root.UsageTemplate(), ".LocalFlags.FlagUsages", "flagUsages .LocalFlags", 1)
}

// flagUsages lists a command's own flags first, and then the many that every private
// fleet takes.
func flagUsages(flags *pflag.FlagSet) string {
	var own, fleet pflag.FlagSet
	flags.VisitAll(func(flag *pflag.Flag) {
		if _, marked := flag.Annotations[fleetAnnotation]; marked {
			fleet.AddFlag(flag)
		} else {
			own.AddFlag(flag)
		}
	})
	if !fleet.HasAvailableFlags() {
		return own.FlagUsages()
	}
	return own.FlagUsages() + "\nFlags without --server:\n" + fleet.FlagUsages()
}
