package rest

import (
	"context"
	"net/http"
	"net/url"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/frontend/sandboxfusion"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

func (s *server) submitJob(c *call) (*jobs.Result, error) {
	wait, err := c.wait()
	if err != nil {
		return nil, err
	}
	body, err := c.readJSON()
	if err != nil {
		return nil, err
	}
	job, err := jobs.Decode(body)
	if err != nil {
		return nil, err
	}
	result, err := s.service.Submit(c.traced(), c.caller, job, wait)
	if err == nil && !result.Status.Final() {
		c.status = http.StatusAccepted
		c.writer.Header().Set("Location", "/v1/jobs/"+url.PathEscape(result.ID))
	}
	return result, err
}

func (s *server) getJob(c *call) (*jobs.Result, error) {
	wait, err := c.wait()
	if err != nil {
		return nil, err
	}
	return s.service.Await(c.Context(), c.caller, c.id(), wait)
}

func (s *server) listJobs(c *call) (*api.JobList, error) {
	page, err := c.page()
	if err != nil {
		return nil, err
	}
	filter, err := c.filter()
	if err != nil {
		return nil, err
	}
	return s.service.ListJobs(c.Context(), c.caller, filter, page)
}

func (s *server) approveJob(c *call) (*jobs.Result, error) {
	if err := s.service.MayApprove(c.caller); err != nil {
		return nil, err
	}
	return c.decide(s.service.Approve)
}

func (s *server) rejectJob(c *call) (*jobs.Result, error) {
	if err := s.service.MayReject(c.caller); err != nil {
		return nil, err
	}
	return c.decide(s.service.Reject)
}

// decide passes the request's body, which may be left out, to record.
func (c *call) decide(record func(context.Context, service.Caller, string, api.Decision) (*jobs.Result, error)) (*jobs.Result, error) {
	var decision api.Decision
	if c.ContentLength != 0 {
		if _, err := c.decodeJSON(&decision); err != nil {
			return nil, err
		}
	}
	return record(c.Context(), c.caller, c.id(), decision)
}

func (s *server) getJobFile(c *call) (http.Handler, error) {
	file, err := s.service.JobFile(c.Context(), c.caller, c.id(), c.PathValue("path"))
	if err != nil {
		return nil, err
	}
	return attach(c.spool.JobFile(file))
}

func (s *server) putTestSet(c *call) (api.StoredTestSet, error) {
	var set api.TestSet
	size, err := c.decodeJSON(&set)
	if err != nil {
		return api.StoredTestSet{}, err
	}
	return s.service.PutTests(c.Context(), c.caller, set.Tests, size)
}

func (s *server) runCode(c *call) (*api.RunCodeAnswer, error) {
	return sandboxfusion.Run(c.traced(), s.service, c.caller, c.URL.Query(), func(ctx context.Context) ([]byte, error) {
		c.Request = c.WithContext(ctx)
		return c.readJSON()
	})
}
