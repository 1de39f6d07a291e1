package main

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"syscall"
	"time"

	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"
	fakeclient "sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	fakecloud "sigs.k8s.io/karpenter/pkg/cloudprovider/fake"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/logging"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/test"
)

// As many as Karpenter's own benchmark gives it.
const workers = 5

type outcome struct {
	// Seconds and UserSeconds are those of Solve alone: by the clock, and of all processors together.
	Seconds     float64 `json:"seconds"`
	UserSeconds float64 `json:"userSeconds"`
	Nodes       int     `json:"nodes"`
	Unscheduled int     `json:"unscheduled"`
	CostPerHour float64 `json:"costPerHour"`
}

// solve runs without a deadline or a log. In a cluster, Karpenter would stop after a minute.
func solve(given *problem) (outcome, error) {
	log.SetLogger(logging.NopLogger)
	ctx := options.ToContext(injection.WithControllerName(context.Background(), "provisioner"), test.Options())
	scheduler, err := newScheduler(ctx, given)
	if err != nil {
		return outcome{}, err
	}

	// What reading the input left behind is not Karpenter's to collect.
	runtime.GC()
	began, used := time.Now(), userTime()
	results, err := scheduler.Solve(ctx, given.Pods)
	measured := outcome{Seconds: time.Since(began).Seconds(), UserSeconds: (userTime() - used).Seconds()}
	if err != nil {
		return outcome{}, fmt.Errorf("cannot solve: %w", err)
	}

	measured.Nodes, measured.Unscheduled = len(results.NewNodeClaims), len(results.PodErrors)
	for _, claim := range results.NewNodeClaims {
		measured.CostPerHour += lowestPrice(claim)
	}
	return measured, nil
}

func newScheduler(ctx context.Context, given *problem) (*scheduling.Scheduler, error) {
	provider := fakecloud.NewCloudProvider()
	provider.InstanceTypes = offer(given.InstanceTypes)
	pools := []*karpv1.NodePool{given.NodePool}
	typesByPool := map[string][]*cloudprovider.InstanceType{given.NodePool.Name: provider.InstanceTypes}

	api, wallClock := fakeclient.NewFakeClient(), clock.RealClock{}
	cluster := state.NewCluster(wallClock, api, provider)
	parallel := scheduling.NumConcurrentReconciles(workers)
	topology, err := scheduling.NewTopology(ctx, api, cluster, nil, pools, typesByPool, given.Pods, parallel)
	if err != nil {
		return nil, fmt.Errorf("cannot work out the pods' topology: %w", err)
	}
	recorder := events.NewRecorder(&record.FakeRecorder{})
	return scheduling.NewScheduler(
		ctx, api, pools, cluster, nil, topology, typesByPool, given.DaemonSetPods, recorder, wallClock, nil, nil, parallel,
	), nil
}

// lowestPrice is what a claim costs if its cheapest choice is never sold out.
func lowestPrice(claim *scheduling.NodeClaim) float64 {
	lowest := math.Inf(1)
	for _, fitting := range claim.InstanceTypeOptions {
		for _, sold := range fitting.Offerings.Compatible(claim.Requirements) {
			lowest = min(lowest, sold.Price)
		}
	}
	return lowest
}

func userTime() time.Duration {
	var usage syscall.Rusage
	// It fails only for arguments that are not valid.
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano())
}
