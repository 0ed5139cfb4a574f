package overload

import (
	"maps"
	"math"
	"slices"
)

// Oracle returns the most goodput that the workers allow in a phase, serving higher
// priorities first. It is a linear programme, and allows nothing for queueing.
func (s *Scenario) Oracle(phase *Phase) (goodput float64) {
	var rows [][]float64 // each is coefficients, then the bound
	worth := make([]float64, len(s.Flows))
	for i, flow := range s.Flows {
		row := make([]float64, len(s.Flows)+1)
		row[i], row[len(s.Flows)] = 1, flow.Rate*phase.load()
		rows = append(rows, row)
		worth[i] = math.Pow(100, float64(flow.priority()))
	}
	for _, service := range slices.Sorted(maps.Keys(s.Services)) {
		if workers := s.workers(service, phase); workers > 0 {
			rows = append(rows, append(s.costs(service), float64(workers*max(s.Services[service].Instances, 1))))
		}
	}
	for _, rate := range maximise(worth, rows) {
		goodput += rate
	}
	return goodput
}

// costs returns the seconds of a service's workers that one request of each flow takes.
func (s *Scenario) costs(service string) []float64 {
	costs := make([]float64, len(s.Flows))
	for i := range s.Flows {
		s.Flows[i].walk(func(step *Step) {
			if step.Service == service {
				costs[i] += step.Work.Seconds()
			}
		})
	}
	return costs
}

// maximise is the simplex method on a condensed tableau, for bounded problems
// whose bounds are all positive.
func maximise(worth []float64, rows [][]float64) []float64 {
	n, m := len(worth), len(rows)
	objective := make([]float64, n+1)
	inColumn, inRow := make([]int, n), slices.Repeat([]int{-1}, m) // variables; -1 is a slack
	for j, w := range worth {
		objective[j], inColumn[j] = -w, j
	}
	rows = append(rows, objective)
	for {
		column := slices.IndexFunc(objective[:n], func(c float64) bool { return c < -1e-9 })
		if column < 0 {
			break
		}
		pivot := -1
		for i, row := range rows[:m] {
			if row[column] > 1e-12 && (pivot < 0 || row[n]/row[column] < rows[pivot][n]/rows[pivot][column]) {
				pivot = i
			}
		}
		scale := rows[pivot][column]
		rows[pivot][column] = 1
		for j := range rows[pivot] {
			rows[pivot][j] /= scale
		}
		for i, row := range rows {
			if factor := row[column]; i != pivot {
				row[column] = 0
				for j := range row {
					row[j] -= factor * rows[pivot][j]
				}
			}
		}
		inColumn[column], inRow[pivot] = inRow[pivot], inColumn[column]
	}
	rates := make([]float64, n)
	for i, variable := range inRow {
		if variable >= 0 {
			rates[variable] = rows[i][n]
		}
	}
	return rates
}
