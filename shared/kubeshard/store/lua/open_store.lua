-- uses: epoch
return 1
