# pfp: task/real
name: real
