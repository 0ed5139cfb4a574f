package overload

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// RandomGraph draws a system of 4 to 9 services and 2 to 5 routes. Its rates are
// scaled so that the busiest service is offered the given multiple of its capacity.
func RandomGraph(seed uint64, load float64) *Scenario {
	random := rand.New(rand.NewPCG(seed, 1))
	s := &Scenario{Name: fmt.Sprint("random graph ", seed), Deadline: 500 * time.Millisecond, Services: map[string]Service{"front": {}}}
	works := make([]float64, 3+random.IntN(6))
	for i := range works {
		works[i] = 2e6 * math.Pow(10, random.Float64())
		isLeaf := i >= len(works)-2
		s.Services[fmt.Sprint("s", i)] = Service{Workers: 4 + random.IntN(13), Instances: 1 + random.IntN(2), NoSDK: isLeaf && random.IntN(2) == 0}
	}
	var grow func(step *Step, from, depth int)
	grow = func(step *Step, from, depth int) {
		step.Parallel = random.IntN(2) == 0
		for n := random.IntN(2) + max(1-depth, 0); n > 0 && depth < 3 && from < len(works) && !s.Services[step.Service].NoSDK; n-- {
			i := from + random.IntN(len(works)-from)
			child := Step{Service: fmt.Sprint("s", i), Work: time.Duration(works[i] * math.Pow(2, 2*random.Float64()-1))}
			grow(&child, i+1, depth+1)
			step.Calls = append(step.Calls, child)
		}
	}
	for i := range 2 + random.IntN(4) {
		flow := Flow{Route: fmt.Sprint("r", i), Rate: math.Pow(10, random.Float64()), Step: Step{Service: "front", Work: 200 * time.Microsecond}}
		grow(&flow.Step, 0, 0)
		s.Flows = append(s.Flows, flow)
	}
	var busiest float64
	for name, service := range s.Services {
		var work float64
		for i, cost := range s.costs(name) {
			work += cost * s.Flows[i].Rate
		}
		if service.Workers > 0 {
			busiest = max(busiest, work/float64(service.Workers*service.Instances))
		}
	}
	for i := range s.Flows {
		s.Flows[i].Rate /= busiest
	}
	s.Phases = []Phase{{For: 5 * time.Second, WarmUp: true, Load: 0.5}, {For: 30 * time.Second, Load: load}}
	return s
}
