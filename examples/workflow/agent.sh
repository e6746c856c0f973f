# Stands in for a coding agent: it is given its task on stdin, and edits the workspace.
task=$(cat)
printf '%s\n' "${task#*: }" > page.txt
echo "Rewrote page.txt"
