package main

import (
	"encoding/json"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// A problem is an empty cluster with one NodePool and pending pods.
type problem struct {
	InstanceTypes []instanceType   `json:"instanceTypes"`
	NodePool      *karpv1.NodePool `json:"nodePool"`
	DaemonSetPods []*corev1.Pod    `json:"daemonSetPods"`
	Pods          []*corev1.Pod    `json:"pods"`
}

type instanceType struct {
	Name     string              `json:"name"`
	Labels   map[string]string   `json:"labels"`
	Capacity corev1.ResourceList `json:"capacity"`
	// Overhead is the part of the capacity that pods cannot have.
	Overhead  corev1.ResourceList `json:"overhead"`
	Offerings []offering          `json:"offerings"`
}

type offering struct {
	Zone         string  `json:"zone"`
	CapacityType string  `json:"capacityType"`
	Price        float64 `json:"price"`
}

func readProblem(input io.Reader) (*problem, error) {
	decoder := json.NewDecoder(input)
	decoder.DisallowUnknownFields()
	var read problem
	if err := decoder.Decode(&read); err != nil {
		return nil, err
	}
	if read.NodePool == nil || read.NodePool.Spec.Template.Spec.NodeClassRef == nil {
		return nil, fmt.Errorf("nodePool.spec.template.spec.nodeClassRef is missing")
	}
	// The scheduler tells pods apart by UID.
	for index, pod := range read.Pods {
		pod.UID = types.UID(fmt.Sprintf("pod-%08d", index))
	}
	return &read, nil
}

// offer converts the instance types as a cloud provider would, which also declares their labels as well known.
func offer(described []instanceType) []*cloudprovider.InstanceType {
	keys := map[string]bool{}
	for _, one := range described {
		for key := range one.Labels {
			keys[key] = true
			karpv1.WellKnownLabels.Insert(key)
		}
	}
	var offered []*cloudprovider.InstanceType
	for _, one := range described {
		converted := one.convert()
		// A label that goes unmentioned would match any requirement.
		for key := range keys {
			if !converted.Requirements.Has(key) {
				converted.Requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpDoesNotExist))
			}
		}
		offered = append(offered, converted)
	}
	return offered
}

func (one instanceType) convert() *cloudprovider.InstanceType {
	converted := &cloudprovider.InstanceType{
		Name:         one.Name,
		Requirements: scheduling.NewLabelRequirements(one.Labels),
		Capacity:     one.Capacity,
		Overhead:     &cloudprovider.InstanceTypeOverhead{KubeReserved: one.Overhead},
	}
	var zones, capacityTypes []string
	for _, sold := range one.Offerings {
		zones, capacityTypes = append(zones, sold.Zone), append(capacityTypes, sold.CapacityType)
		place := map[string]string{corev1.LabelTopologyZone: sold.Zone, karpv1.CapacityTypeLabelKey: sold.CapacityType}
		converted.Offerings = append(converted.Offerings, &cloudprovider.Offering{
			Requirements: scheduling.NewLabelRequirements(place),
			Price:        sold.Price,
			Available:    true,
		})
	}
	converted.Requirements.Add(
		scheduling.NewRequirement(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, zones...),
		scheduling.NewRequirement(karpv1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, capacityTypes...),
	)
	return converted
}
