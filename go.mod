module github.com/vagus/vagus

go 1.26.0
