# Rate and latency against size: gnuplot -c plot.gp sizes.tsv > plot.svg
data = ARG1
set terminal svg size 920,400 font "sans-serif,13" background "white" noenhanced
set datafile separator tab
set multiplot layout 1,2
set logscale xy
set grid linecolor "#dddddd" linetype 1
set xlabel "Bytes in a tagged message"
set xtics ("8" 8, "64" 64, "512" 512, "4K" 2**12, "32K" 2**15, "256K" 2**18, "2M" 2**21, "16M" 2**24)
set xrange [6:22e6]
set format y "%g"
set key top left reverse Left

names = "wharfage borrowed UCX libfabric"
colours = "#0072b2 #56b4e9 #d55e00 #009e73"
label(i) = i == 2 ? "wharfage, from slices" : word(names, i)
do for [panel in "rate latency"] {
    set title (panel eq "rate" ? "Rate, GB/s (higher is better)" : "One-way latency, µs (lower is better)")
    plot for [i = 1:4] data using "size":(column(panel." ".word(names, i))) with linespoints \
        linewidth 2 linecolor rgb word(colours, i) pointtype 2 * i + 3 pointsize 0.5 title label(i)
}
unset multiplot
