# A stand-in that knows one trick. The task is on stdin, and the current folder is the workspace.
grep -q mean && sed -i.old 's|// len|/ len|' stats.py && rm stats.py.old
echo Done.
