#!/bin/bash
{{.Start}}
exec sleep infinity
