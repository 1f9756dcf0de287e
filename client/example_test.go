package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/mayfly-fleet/mayfly/client"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// This runs a program on the server that `mayfly serve` starts.
func Example() {
	c, err := client.New("http://127.0.0.1:7070", client.WithToken(os.Getenv("MAYFLY_TOKEN")))
	if err != nil {
		log.Fatal(err)
	}
	result, err := c.Run(context.Background(), &jobs.Job{
		Code:   "print(input().upper())",
		Stdin:  "hello\n",
		Limits: jobs.Limits{TimeoutMS: 5000},
	})
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.QuotaSpent() {
		log.Fatal("the session has no budget left: ", refusal)
	} else if err != nil {
		log.Fatal(err)
	}
	fmt.Print(result.Status, ": ", result.Stdout)
}
