package demo

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/vagus/vagus/sdk/guard"
)

const (
	shoppersPerSecond = 60
	spikeFactor       = 8
	mostShoppers      = 1000
	// Traffic is summed up over this many seconds.
	trafficSeconds = 5
)

// Traffic is what shoppers met in the last few seconds, per second.
type Traffic struct {
	Served  float64 `json:"served"`
	Refused float64 `json:"refused"`
	Failed  float64 `json:"failed"`
}

type trafficLog struct {
	mu      sync.Mutex
	seconds map[int64]*Traffic
}

func (l *trafficLog) add(count func(*Traffic)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now().Unix()
	if l.seconds[now] == nil {
		l.seconds[now] = &Traffic{}
		for second := range l.seconds {
			if second < now-trafficSeconds {
				delete(l.seconds, second)
			}
		}
	}
	count(l.seconds[now])
}

func (l *trafficLog) recent() (sum Traffic) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now().Unix()
	for second, t := range l.seconds {
		if second < now && second >= now-trafficSeconds {
			sum = Traffic{sum.Served + t.Served, sum.Refused + t.Refused, sum.Failed + t.Failed}
		}
	}
	return Traffic{sum.Served / trafficSeconds, sum.Refused / trafficSeconds, sum.Failed / trafficSeconds}
}

// sendShoppers makes requests at random times, however the shop is coping, until ctx ends.
func (d *Demo) sendShoppers(ctx context.Context) {
	client := &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: mostShoppers}}
	defer client.CloseIdleConnections()
	var inShop sync.WaitGroup
	defer inShop.Wait()
	places := make(chan struct{}, mostShoppers)
	for next := time.Now(); guard.Sleep(ctx, time.Until(next)) == nil; {
		rate := float64(shoppersPerSecond)
		if d.spike.Load() {
			rate *= spikeFactor
		}
		if time.Since(next) > time.Second { // the machine was asleep
			next = time.Now()
		}
		next = next.Add(time.Duration(rand.ExpFloat64() / rate * 1e9))
		select {
		case places <- struct{}{}:
			inShop.Go(func() {
				d.traffic.add(d.visit(client))
				<-places
			})
		default:
			d.traffic.add(func(t *Traffic) { t.Failed++ })
		}
	}
}

func (d *Demo) visit(client *http.Client) (count func(*Traffic)) {
	var response *http.Response
	var err error
	switch choice := rand.Float64(); {
	case choice < 0.62:
		response, err = client.Get(fmt.Sprint(d.Shop(), "/products/", anyProduct()))
	case choice < 0.9:
		response, err = client.Get(d.Shop() + "/search?q=" + []string{"tea", "cup", "kettle"}[rand.N(3)])
	default:
		response, err = client.Post(fmt.Sprint(d.Shop(), "/buy/", anyProduct()), "", nil)
	}
	if err == nil {
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
	}
	switch {
	case err == nil && response.StatusCode == http.StatusOK:
		return func(t *Traffic) { t.Served++ }
	case err == nil && (response.StatusCode == http.StatusServiceUnavailable || response.StatusCode == http.StatusTooManyRequests):
		return func(t *Traffic) { t.Refused++ }
	}
	return func(t *Traffic) { t.Failed++ }
}
