package api

import (
	"time"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// DeliveryStatus says where the posting of a result to a job's callback stands.
type DeliveryStatus string

// Only DeliveryPending can still change.
const (
	DeliveryPending DeliveryStatus = "pending"
	Delivered       DeliveryStatus = "delivered"
	DeliveryFailed  DeliveryStatus = "failed"
)

// Delivery is what has become of a job's callback.
type Delivery struct {
	Status      DeliveryStatus `json:"status" enum:"pending,delivered,failed"`
	WebhookID   string         `json:"webhook_id,omitempty" doc:"The webhook-id header of every attempt."`
	Attempts    int            `json:"attempts"`
	LastAttempt time.Time      `json:"last_attempt,omitzero" required:"false"`
	NextAttempt time.Time      `json:"next_attempt,omitzero" required:"false"`
	HTTPStatus  int            `json:"http_status,omitzero" required:"false" doc:"Of the last attempt's answer, if it had one."`
	Reason      string         `json:"reason,omitempty" doc:"Why the last attempt failed."`
}

// JobFinished is the type of every [Webhook].
const JobFinished = "job.finished"

// Webhook is the body that a callback receives.
type Webhook struct {
	Type      string       `json:"type"`
	Timestamp time.Time    `json:"timestamp"` // when the job ended
	Data      *jobs.Result `json:"data"`
	// Abridged says that the result was too large to post, and Data lacks its output,
	// files and cases.
	Abridged bool `json:"abridged,omitzero"`
}
