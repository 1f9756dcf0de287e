package api

// AttachedFixtures names the fixtures that a session has been given.
type AttachedFixtures struct {
	Digest string `json:"digest" doc:"SHA-256 of the fixtures, as in the audit trail of each job that gets them."`
}

// RemovedFixtures answers the removal of a session's fixtures.
type RemovedFixtures struct {
	Removed bool `json:"removed" doc:"False if the session had none."`
}
