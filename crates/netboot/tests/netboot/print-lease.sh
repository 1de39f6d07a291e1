#!/bin/sh
# udhcpc passes the lease in the environment.
[ "$1" != bound ] || env
