// Command karpenter times Karpenter's scheduler, for comparison with Slipway's planner.
//
// It reads a problem as JSON from standard input, and prints an outcome as JSON.
package main

import (
	"encoding/json"
	"fmt"
	"os"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() error {
	problem, err := readProblem(os.Stdin)
	if err != nil {
		return fmt.Errorf("cannot read the problem: %w", err)
	}
	outcome, err := solve(problem)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(outcome)
}
