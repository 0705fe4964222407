# lit's %fails: pass if the command exits with status 1. Its errors go to stdout, for FileCheck.
"$@" 2>&1 >/dev/null
test $? -eq 1
