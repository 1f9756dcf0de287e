package api

import "github.com/mayfly-fleet/mayfly/jobs"

// TestSet is test cases to be stored for many jobs.
type TestSet struct {
	Tests []jobs.Test `json:"tests"`
}

// StoredTestSet names test cases that the fleet holds.
type StoredTestSet struct {
	ID string `json:"id" doc:"For a job's test_set. The same cases always have the same id."`
}
