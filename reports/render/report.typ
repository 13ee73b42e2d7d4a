// Everything shown arrives as JSON and is set as plain strings, so no text of a user's is ever read as markup.
#let report = json(bytes(sys.inputs.report))
#let (navy, blue, orange, alarm) = (rgb("#12395B"), rgb("#0072B2"), rgb("#E69F00"), rgb("#B34700"))
#let (faint, tint) = (luma(95), rgb("#EDF3F8"))
#let width = 174mm

#set document(title: report.title, date: none)
#set text(font: ("Noto Sans SC", "DejaVu Sans"), size: 9pt, lang: report.language, ligatures: false, cjk-latin-spacing: none)
#set par(leading: 0.7em, spacing: 1.1em)
#set block(spacing: 1.1em)
#set list(marker: text(fill: blue, "•"), spacing: 0.9em)
// A long name or hash may break anywhere, rather than run into its neighbour.
#show regex("[!-~]{26,}"): it => it.text.clusters().map(box).join()

#let warnings = block(width: width, text(size: 8.5pt, fill: alarm, report.warnings.join(linebreak())))
#let folio = context text(size: 7.5pt, fill: faint, grid(
  columns: (1fr, auto), gutter: 8mm, report.title, counter(page).display("1 / 1", both: true),
))

#show heading: set text(fill: navy, weight: "regular")
#show heading.where(level: 1): it => block(
  width: 100%, above: 2em, below: 0.9em, inset: (bottom: 5pt), stroke: (bottom: 1pt + navy), sticky: true,
  text(size: 15pt, it.body),
)
#show heading.where(level: 2): it => block(above: 1.5em, below: 0.7em, sticky: true, text(size: 10pt, fill: blue, it.body))

#let hue(share) = if share < 0 { orange } else { blue }
#let cell(item) = if type(item) == str { item } else if "shade" in item {
  table.cell(fill: hue(item.shade).lighten(100% - 42% * calc.abs(item.shade)), item.text)
} else {
  grid(
    columns: (3.6em, 1fr), align: (right, left + horizon), gutter: 0.5em,
    item.text, rect(width: 100% * calc.abs(item.bar), height: 0.7em, fill: hue(item.bar)),
  )
}

#let table-of(item) = text(size: if item.head.len() > 10 { 7pt } else { 8pt }, context {
  let fitted(x) = calc.min(
    calc.max(..(item.head, ..item.rows).map(row => measure(row.at(x)).width)) + 9pt,
    width * if item.head.len() > 8 { 0.21 } else { 0.7 / calc.max(item.labels, 2.4) },
  )
  let barred(x) = item.rows.slice(0, calc.min(item.rows.len(), 1)).any(row => type(row.at(x)) != str and "bar" in row.at(x))
  let flush(x) = if item.prose or x < item.labels or barred(x) { left } else { right }
  block(breakable: item.prose or item.rows.len() > 34, table(
    columns: range(item.labels).map(fitted) + (1fr,) * (item.head.len() - item.labels),
    align: (x, y) => flush(x) + (if y == 0 { bottom } else { top }),
    inset: (x: 3.5pt, y: 3.6pt),
    fill: (_, y) => if y == 0 { navy } else if item.rows.at(y - 1).first() == item.marked { tint },
    stroke: (x: none, y: 0.3pt + luma(210)),
    table.header(..item.head.map(title => text(fill: white, title))),
    ..item.rows.flatten().map(cell),
  ))
})

#let cards-of(items) = grid(
  columns: (1fr,) * items.len(), gutter: 2mm, fill: tint, inset: (x: 2.5mm, y: 3mm),
  ..items.map(((label, value, small)) => stack(
    spacing: 2.6mm, text(size: 8pt, label), text(size: 17pt, fill: navy, value), text(size: 7pt, fill: faint, small),
  )),
)

#let contents = {
  heading(level: 1, outlined: false, report.contents)
  context {
    let entries = query(heading.where(level: 1, outlined: true)).map(title => link(title.location())[
      #title.body #box(width: 1fr, repeat(gap: 0.2em, text(fill: faint, "."))) #title.location().page()
    ])
    let halves = entries.chunks(calc.ceil(entries.len() / 2)).map(half => stack(spacing: 0.8em, ..half))
    grid(columns: (1fr, 1fr), gutter: 12mm, ..halves)
  }
}

#context {
  set page(
    paper: "a4",
    margin: (x: 18mm, top: 17mm + measure(warnings).height, bottom: 18mm),
    header: warnings, header-ascent: 5mm, footer: folio,
  )
  let titles = 0
  for item in report.blocks {
    if item.kind in ("page", "section") {
      titles += 1
      let listing = titles == 2 and report.contents != ""
      if item.kind == "page" or listing { pagebreak(weak: true) }
      if listing { contents }
      heading(level: 1, item.text)
    }
    else if item.kind == "heading" { heading(level: 2, item.text) }
    else if item.kind == "lead" { block(sticky: true, text(fill: faint, item.text)) }
    else if item.kind == "text" { par(item.text) }
    else if item.kind == "note" { block(above: 0.8em, text(size: 7.5pt, fill: faint, item.text)) }
    else if item.kind == "bullets" { list(..item.items) }
    else if item.kind == "cards" { cards-of(item.items) }
    else if item.kind == "chart" {
      block(breakable: false, stack(
        image(bytes(item.svg), format: "svg", width: 100%), align(right, text(size: 6.5pt, fill: faint, item.source)),
      ))
    }
    else { table-of(item) }
  }
}
